/*
 * scan.h
 *	  Reading a data file in the shape of the table.
 */
#ifndef URSA_SINK_DELTA_SCAN_H
#define URSA_SINK_DELTA_SCAN_H

#include "sink/delta/files.h"

/* As LakeTable.scan.  The log and the columns may change while it is open. */
extern LakeScan *delta_scan_open(const DeltaLog *log, const DeltaColumns *columns,
								 const LakeFile *file, const UrsaField *schema, UrsaStatus *status);

#endif /* URSA_SINK_DELTA_SCAN_H */
