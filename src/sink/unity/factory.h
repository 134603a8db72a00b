/*
 * factory.h
 *	  The sink for catalogs of type DELTA_UC.
 */
#ifndef URSA_SINK_UNITY_FACTORY_H
#define URSA_SINK_UNITY_FACTORY_H

#include "ursa_mat/sink.h"

extern const UrsaSinkFactory unity_sink_factory;

#endif /* URSA_SINK_UNITY_FACTORY_H */
