/*
 * placeholder.h
 *	  What Debezium sends in place of a large value that an update left unchanged.
 */
#ifndef URSA_SERDE_DEBEZIUM_PLACEHOLDER_H
#define URSA_SERDE_DEBEZIUM_PLACEHOLDER_H

#include "format/builder.h"

/* Fails as a bad record if a column of the builder's next row holds it. */
extern bool placeholder_check_row(const BatchBuilder *builder, UrsaStatus *status);

#endif /* URSA_SERDE_DEBEZIUM_PLACEHOLDER_H */
