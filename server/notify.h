#pragma once

// Tells systemd that clients can connect, if it has started this process and asks for that.
void notify_ready(void);
