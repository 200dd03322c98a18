// Takes the secrets out of a URL, inside the program. A URL that is malformed loses more rather than less.
#pragma once

#include "plugins/http/message.h"

// Writes at most HTTP_MAX_URL bytes, without a terminator, and gives their number. The fragment is never kept.
size_t url_redact(char *data, struct bytes url, const struct http_config *config);

// False if it names a scheme other than those of HTTP and WebSocket.
bool url_may_be_http(struct bytes url);
