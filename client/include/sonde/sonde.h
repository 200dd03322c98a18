// All of libsonde. Begin with capture.h to record, and with reader.h to analyse. base.h has the conventions.
#ifndef SONDE_SONDE_H
#define SONDE_SONDE_H

#include <sonde/base.h>
#include <sonde/capture.h>
#include <sonde/certs.h>
#include <sonde/check.h>
#include <sonde/client.h>
#include <sonde/diff.h>
#include <sonde/download.h>
#include <sonde/enroll.h>
#include <sonde/inventory.h>
#include <sonde/jsonl.h>
#include <sonde/local_server.h>
#include <sonde/reader.h>
#include <sonde/recording.h>
#include <sonde/report.h>
#include <sonde/run.h>
#include <sonde/symbols.h>
#include <sonde/text.h>
#include <sonde/viewer.h>
#include <sonde/writer.h>

#endif
