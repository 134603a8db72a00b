/*
 * convert.h
 *	  Whether the server can give a column another type and keep every value.
 */
#ifndef URSA_SINK_CLICKHOUSE_CONVERT_H
#define URSA_SINK_CLICKHOUSE_CONVERT_H

#include "sink/clickhouse/table.h"

/* Both fail with URSA_SQLSTATE_INEXACT. */

/* Appends " OR " and a condition for each leaf that changes: that a row would not survive. */
extern bool clickhouse_plan_conversion(ClickhouseTarget *target, const ClickhouseType *from,
									   const ClickhouseType *to, ByteBuffer *conditions,
									   UrsaStatus *status);

/* Looks for a row that meets any of the conditions. */
extern bool clickhouse_check_conversion(ClickhouseTarget *target, const char *column,
										const char *conditions, UrsaStatus *status);

#endif /* URSA_SINK_CLICKHOUSE_CONVERT_H */
