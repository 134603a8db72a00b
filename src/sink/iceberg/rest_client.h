/*
 * rest_client.h
 *	  Authenticated requests to a REST catalog.
 */
#ifndef URSA_SINK_ICEBERG_REST_CLIENT_H
#define URSA_SINK_ICEBERG_REST_CLIENT_H

#include "io/credentials.h"
#include "io/oauth.h"
#include "sink/iceberg/json.h"

typedef struct RestClient
{
	const UrsaRuntime *runtime;
	UrsaMap connection;
	int timeout_ms;
	HttpClient *http;
	OAuthClient oauth;
	AwsCredentials *aws;		/* NULL unless requests are signed */
	json_object *configuration; /* the server's; NULL until it has been fetched */
} RestClient;

typedef struct RestReply
{
	bool maybe_handled; /* false: the server has certainly not acted.  Set after a failure too. */
	int code;
	json_object *body; /* NULL unless it is JSON; the caller puts it, after a failure too */
} RestReply;

/* Checks the connection's values, and contacts nothing. */
extern bool rest_validate_connection(UrsaMap connection, UrsaStatus *status);

/* Call close whatever the outcome.  Contacts nothing. */
extern bool rest_client_open(RestClient *client, const UrsaRuntime *runtime, UrsaMap connection,
							 UrsaStatus *status);
extern void rest_client_close(RestClient *client);

/* Fetches the server's configuration, unless that has been done. */
extern bool rest_configure(RestClient *client, UrsaStatus *status);

/* A setting from the server's overrides, the connection or the server's defaults; or NULL. */
extern const char *rest_setting(const RestClient *client, const char *key);

/* Appends the URL of /v1/{prefix}/namespaces.  The client must be configured. */
extern void rest_append_namespaces_url(const RestClient *client, ByteBuffer *url);

/*
 * Makes a GET, or with a body a POST.  True means that a reply came, whatever
 * its code.  Only a request that was turned away as unauthorized is sent again.
 */
extern bool rest_call(RestClient *client, ByteBuffer *url, const ByteBuffer *body, RestReply *reply,
					  UrsaStatus *status);

/* Reports an unwelcome reply to an action such as "load the table", and returns false. */
extern bool rest_fail(const RestClient *client, const RestReply *reply, UrsaErrorCode code,
					  const char *action, UrsaStatus *status);

#endif /* URSA_SINK_ICEBERG_REST_CLIENT_H */
