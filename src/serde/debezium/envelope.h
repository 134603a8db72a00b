/*
 * envelope.h
 *	  Debezium's change events: an operation, and the row before and after it.
 */
#ifndef URSA_SERDE_DEBEZIUM_ENVELOPE_H
#define URSA_SERDE_DEBEZIUM_ENVELOPE_H

#include "serde/typed/plan.h"
#include "serde/typed/row.h"

typedef struct ChangeEvent
{
	UrsaOperation operation;
	UrsaBytes row; /* within the record; absent if the operation needs none */
	Plan *plan;	   /* NULL for JSON without a schema */
} ChangeEvent;

/* The row lends its readers. */
extern bool envelope_open(Plans *plans, SourceRow *row, const UrsaRecord *record,
						  ChangeEvent *event, UrsaStatus *status);

/*
 * If well-formed JSON has Kafka Connect's wrapper, narrows it to the payload, and
 * gives the schema unless that is null.
 */
extern bool envelope_unwrap(JsonReader *reader, UrsaBytes *json, UrsaBytes *schema,
							UrsaStatus *status);

#endif /* URSA_SERDE_DEBEZIUM_ENVELOPE_H */
