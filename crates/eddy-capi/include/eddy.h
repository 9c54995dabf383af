/* Eddy: QUIC and HTTP/3 without I/O. docs/c.md is the guide.
 *
 * - A call returns EDDY_OK, EDDY_AGAIN, EDDY_END or a negative error, for which eddy_last_error()
 *   has a message. Only EDDY_OK sets the call's outputs.
 * - No pointer may be NULL, unless its length is 0 or the call says so. NULL gives EDDY_ERR_NULL.
 * - What you pass in stays yours, and is not used after the call, unless the call says otherwise.
 * - What you get out stays the library's. Each call says for how long it is valid.
 * - One thread at a time may use an endpoint or a configuration. Endpoints share nothing.
 */

#ifndef EDDY_H
#define EDDY_H

/* Made by cbindgen. `EDDY_UPDATE_HEADER=1 cargo test -p eddy-capi` writes it again. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

// HTTP/3's code for a close or a stop when nothing went wrong.
#define EDDY_H3_NO_ERROR 256

// HTTP/3's code for a failure of this end.
#define EDDY_H3_INTERNAL_ERROR 258

// HTTP/3's code for a request that was not processed, and can be sent again.
#define EDDY_H3_REQUEST_REJECTED 267

// HTTP/3's code for a request or a response that is no longer wanted.
#define EDDY_H3_REQUEST_CANCELLED 268

// Milliseconds that the peer may be silent, or 0 for no limit. Default: 30,000.
#define EDDY_OPTION_IDLE_TIMEOUT 1

// Milliseconds that a handshake may take. Default: 10,000.
#define EDDY_OPTION_HANDSHAKE_TIMEOUT 2

// Milliseconds of silence before a PING, or 0 for none. Default: 0.
#define EDDY_OPTION_KEEP_ALIVE 3

// How many bidirectional streams, or requests, the peer may have open. Default: 100.
#define EDDY_OPTION_MAX_BIDI_STREAMS 4

// How many unidirectional streams the peer may have open. HTTP/3 needs 3. Default: 100.
#define EDDY_OPTION_MAX_UNI_STREAMS 5

// A fixed receive window for each stream, in bytes. Default: it follows the path.
#define EDDY_OPTION_STREAM_WINDOW 6

// A fixed receive window for each connection, in bytes. Default: it follows the path.
#define EDDY_OPTION_CONNECTION_WINDOW 7

// The largest UDP payload, from 1200 to 65,507. Default: 1452.
#define EDDY_OPTION_MAX_UDP_PAYLOAD 8

// 1 to probe for the largest payload that a path carries, or 0 to trust it. Default: 1.
#define EDDY_OPTION_MTU_DISCOVERY 9

// How many bytes of unreliable datagrams may wait, each way. 0 refuses them. Default: 1 MiB.
#define EDDY_OPTION_DATAGRAM_BUFFER 10

// How many paths a connection may have, from 1 to 32. Default: 4.
#define EDDY_OPTION_MAX_PATHS 11

// How many connections a server takes. Default: 100,000.
#define EDDY_OPTION_MAX_CONNECTIONS 12

// The bytes in the buffers of all of an endpoint's connections. Default: 1 GiB.
#define EDDY_OPTION_MAX_BUFFER_MEMORY 13

// The outcome of a call. Errors are negative.
typedef enum {
  // It has succeeded.
  EDDY_OK = 0,
  // There is nothing, or no room, for now. An event says when to try again.
  EDDY_AGAIN = 1,
  // The stream or the list has ended.
  EDDY_END = 2,
  // A pointer is NULL.
  EDDY_ERR_NULL = -1,
  // An argument is invalid, or the call does not suit this endpoint or connection.
  EDDY_ERR_INVALID = -2,
  // No connection, stream or path has this ID, or that direction of the stream has ended.
  EDDY_ERR_UNKNOWN_ID = -3,
  // A certificate or a key cannot be used.
  EDDY_ERR_TLS = -4,
  // The connection has ended.
  EDDY_ERR_CONNECTION_LOST = -5,
  // The peer has reset or stopped the stream. `eddy_last_error_code` gives its code.
  EDDY_ERR_ABORTED = -6,
  // The server has not processed the request, so it is safe to send on a new connection.
  EDDY_ERR_REJECTED = -7,
  // The peer has broken a rule of HTTP/3.
  EDDY_ERR_PROTOCOL = -8,
  // It exceeds a limit, or the memory.
  EDDY_ERR_TOO_LARGE = -9,
  // One of the ends does not allow it.
  EDDY_ERR_UNSUPPORTED = -10,
  // The library has a bug. All that is left to do with the endpoint is to free it.
  EDDY_ERR_PANIC = -11,
} eddy_status;

// What has happened. More kinds may be added, so ignore those that you do not know.
typedef enum {
  // The handshake is complete. On a server this is the first that is heard of a connection.
  EDDY_EVENT_CONNECTED,
  // The connection has ended, with `status`, `code` and `reason`. This is its last event. What
  // had arrived can still be read, until the next `eddy_poll_event`.
  EDDY_EVENT_CLOSED,
  // The peer has opened the stream `id`. Not on HTTP/3.
  EDDY_EVENT_STREAM,
  // More streams or requests can be opened.
  EDDY_EVENT_OPENABLE,
  // The stream `id` may have data, or its end. Read it until the result is not `EDDY_OK`.
  EDDY_EVENT_READABLE,
  // The stream `id`, on which a write was short or gave `EDDY_AGAIN`, may take more.
  EDDY_EVENT_WRITABLE,
  // The peer has acknowledged all of the stream `id`, or its reset.
  EDDY_EVENT_FINISHED,
  // The peer wants no more of the stream `id`, with `code`. That has ended this direction.
  EDDY_EVENT_STOPPED,
  // Unreliable datagrams have arrived. Read them until there is none.
  EDDY_EVENT_DATAGRAM,
  // The queue of datagrams to send, which was full, has room.
  EDDY_EVENT_DATAGRAM_SPACE,
  // The `message` of a request or of a final response has arrived on the stream `id`.
  EDDY_EVENT_HEADERS,
  // The `message` has the trailers of the stream `id`, which has been read to its end.
  EDDY_EVENT_TRAILERS,
  // The request on the stream `id` will get no response, with `status`, `code` and `reason`.
  EDDY_EVENT_REQUEST_FAILED,
  // The server is shutting down, and takes no new requests.
  EDDY_EVENT_GOAWAY,
  // A client may now be able to open a path.
  EDDY_EVENT_PATH_OPENABLE,
  // The path `id` has opened, stalled, recovered or closed, or the peer has changed its status.
  EDDY_EVENT_PATH_CHANGED,
} eddy_event_kind;

// Where a path is in its life.
typedef enum {
  EDDY_PATH_OPENING,
  EDDY_PATH_OPEN,
  // An acknowledgement is overdue, and other paths take its data.
  EDDY_PATH_STALLED,
  EDDY_PATH_CLOSED,
} eddy_path_state;

// The settings from which endpoints are made.
typedef struct eddy_config eddy_config;

// A client or a server, with any number of connections.
typedef struct eddy_endpoint eddy_endpoint;

// A local and a remote address, each a `sockaddr_in` or a `sockaddr_in6`. Zero the rest.
typedef struct {
  struct sockaddr_storage local;
  struct sockaddr_storage remote;
} eddy_route;

// A connection's counters.
typedef struct {
  // The number of its QUIC version.
  uint32_t version;
  // The smoothed round-trip time of its oldest path that works.
  uint64_t rtt_microseconds;
  // With duplicates.
  uint64_t stream_bytes_received;
  // Received bytes that were moved in memory after their decryption.
  uint64_t stream_bytes_copied;
  // With retransmissions.
  uint64_t stream_bytes_sent;
  uint64_t stream_bytes_resent;
  uint64_t datagram_bytes_received;
  uint64_t datagram_bytes_sent;
  // What it counts towards `EDDY_OPTION_MAX_BUFFER_MEMORY`.
  size_t buffer_memory;
  // For `eddy_path_get_stats`. It includes the last 16 closed paths.
  size_t path_count;
} eddy_stats;

// A header field. Both are NUL-terminated.
typedef struct {
  // In lower case when it is received.
  const char *name;
  const char *value;
} eddy_header;

// The head of a request or a response, or trailers. What it lacks is "" or 0.
typedef struct {
  const char *method;
  // The host, and any port.
  const char *authority;
  // With any query. It is not percent-decoded.
  const char *path;
  uint16_t status;
  const eddy_header *headers;
  size_t header_count;
} eddy_message;

// Something that has happened on a connection. Its `kind` says which other fields count.
typedef struct {
  eddy_event_kind kind;
  uint64_t connection;
  // What `eddy_set_user_data` has set for the connection, or NULL.
  void *user_data;
  // A stream or a path.
  uint64_t id;
  // For a connection: `EDDY_OK` if this end has closed it, `EDDY_END` if the peer's application
  // has, or else an error.
  eddy_status status;
  // The error code of the peer's application.
  uint64_t code;
  // A sentence for people, or "".
  const char *reason;
  eddy_message message;
} eddy_event;

// Describes the datagrams that have been written to your buffer.
typedef struct {
  eddy_route route;
  // Their total size.
  size_t len;
  // The size of each but the last, which may be shorter.
  size_t segment_size;
  // The two ECN bits to send them with. You may ignore them.
  uint8_t ecn;
} eddy_transmit;

// A path's addresses and counters.
typedef struct {
  uint64_t id;
  eddy_path_state state;
  // Whether this end, and the peer, want it used only when no other works.
  bool is_backup;
  bool is_peer_backup;
  eddy_route route;
  uint64_t rtt_microseconds;
  uint64_t min_rtt_microseconds;
  uint64_t congestion_window;
  // The largest UDP payload in use.
  uint16_t mtu;
  // Of UDP payload.
  uint64_t bytes_received;
  uint64_t bytes_sent;
  uint64_t packets_sent;
  uint64_t packets_lost;
} eddy_path_stats;

// Says that the library no longer uses some memory of yours. It must not call the library.
typedef void (*eddy_release)(void *context);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0". It is valid for ever.
const char *eddy_version(void);

// A sentence about this thread's last error, or "". It is valid until the thread's next error.
const char *eddy_last_error(void);

// The peer's error code, if this thread's last error was `EDDY_ERR_ABORTED`.
uint64_t eddy_last_error_code(void);

// Makes a configuration with the defaults. You own it, and free it with `eddy_config_free`.
eddy_status eddy_config_new(eddy_config **config);

// Frees a configuration, unless it is NULL. Endpoints that were made from it do not need it.
void eddy_config_free(eddy_config *config);

// Reads this end's certificate chain and its key, each from a PEM or DER file. A server needs them.
eddy_status eddy_config_load_identity(eddy_config *config,
                                      const char *certificate_file,
                                      const char *key_file);

// Reads the certificates that peers must have, or be issued by, from a PEM or DER file. Without
// this, a client trusts what the system does, and a server asks its clients for no certificate.
eddy_status eddy_config_load_trust(eddy_config *config, const char *file);

// Sets the application protocol, of 1 to 255 bytes. With the default, "h3", connections run HTTP/3.
// With any other, their streams are yours.
eddy_status eddy_config_set_alpn(eddy_config *config, const char *protocol);

// Chooses the congestion controller: "eddy", which is the default, "bbr", "cubic" or "newreno".
eddy_status eddy_config_set_congestion(eddy_config *config, const char *name);

// Sets one of the `EDDY_OPTION_` numbers.
eddy_status eddy_config_set(eddy_config *config, uint32_t option, uint64_t value);

// Begins a connection to a server that has a certificate for `server_name`, a DNS name or an IP
// address. `EDDY_EVENT_CONNECTED` or `EDDY_EVENT_CLOSED` follows.
//
// The endpoint owns the connection. Its ID is valid until you poll for the event after
// `EDDY_EVENT_CLOSED`, is never 0, and is never used again.
eddy_status eddy_connect(eddy_endpoint *endpoint,
                         const eddy_route *route,
                         const char *server_name,
                         uint64_t *connection);

// Has the connection's events carry `user_data`, which may be NULL. It stays yours, and the library
// never follows it. `EDDY_EVENT_CLOSED` is the time to free it.
eddy_status eddy_set_user_data(eddy_endpoint *endpoint, uint64_t connection, void *user_data);

// Ends a connection at once. Data that the peer has not acknowledged may be lost. The peer gets
// `code` and up to 256 bytes of `reason`.
eddy_status eddy_close(eddy_endpoint *endpoint,
                       uint64_t connection,
                       uint64_t code,
                       const char *reason);

// Like `eddy_close`, but only once the peer has acknowledged all that has been written.
eddy_status eddy_close_when_flushed(eddy_endpoint *endpoint,
                                    uint64_t connection,
                                    uint64_t code,
                                    const char *reason);

// Copies a connection's counters.
eddy_status eddy_get_stats(eddy_endpoint *endpoint, uint64_t connection, eddy_stats *stats);

// Queues a copy of an unreliable datagram, or gives `EDDY_AGAIN` until `EDDY_EVENT_DATAGRAM_SPACE`.
// Not on HTTP/3.
eddy_status eddy_datagram_send(eddy_endpoint *endpoint,
                               uint64_t connection,
                               const uint8_t *data,
                               size_t len);

// Takes the oldest unreliable datagram, or gives `EDDY_AGAIN` until `EDDY_EVENT_DATAGRAM`.
//
// You borrow `*data`, until the next read of any stream or datagram on this endpoint.
eddy_status eddy_datagram_read(eddy_endpoint *endpoint,
                               uint64_t connection,
                               const uint8_t **data,
                               size_t *len);

// Says how large a datagram can be sent now. That follows the smallest MTU of the open paths.
eddy_status eddy_datagram_max_size(eddy_endpoint *endpoint, uint64_t connection, size_t *size);

// Makes an endpoint that connects. You own it, and free it with `eddy_endpoint_free`.
eddy_status eddy_client_new(const eddy_config *config, eddy_endpoint **endpoint);

// Makes an endpoint that accepts clients, within its limits. You own it, and free it with
// `eddy_endpoint_free`.
eddy_status eddy_server_new(const eddy_config *config, eddy_endpoint **endpoint);

// Frees an endpoint, unless it is NULL, with its connections and all that you have borrowed from
// it. Peers are not told.
void eddy_endpoint_free(eddy_endpoint *endpoint);

// Closes every connection at once, as `eddy_close` does, and takes no new ones.
eddy_status eddy_endpoint_close(eddy_endpoint *endpoint, uint64_t code, const char *reason);

// `EDDY_OK` if every connection has ended, you have taken their events, and every peer has been
// told. Otherwise `EDDY_AGAIN`.
eddy_status eddy_endpoint_check_idle(eddy_endpoint *endpoint);

// Takes the next event, or gives `EDDY_AGAIN`. What it points to is valid until the next call of
// this function on the endpoint.
eddy_status eddy_poll_event(eddy_endpoint *endpoint, eddy_event *event);

// Starts a request for a whole URL. Its content, if any, and `eddy_stream_finish` follow on
// `*stream`. It gives `EDDY_AGAIN` until `EDDY_EVENT_CONNECTED` or `EDDY_EVENT_OPENABLE`.
//
// `EDDY_EVENT_HEADERS` or `EDDY_EVENT_REQUEST_FAILED` follows.
eddy_status eddy_send_request(eddy_endpoint *endpoint,
                              uint64_t connection,
                              const char *method,
                              const char *url,
                              const eddy_header *headers,
                              size_t header_count,
                              uint64_t *stream);

// Sends the head of an interim or the final response. Its content, if any, and
// `eddy_stream_finish` follow.
eddy_status eddy_send_response(eddy_endpoint *endpoint,
                               uint64_t connection,
                               uint64_t stream,
                               uint16_t status,
                               const eddy_header *headers,
                               size_t header_count);

// Sends trailers after the content. `eddy_stream_finish` follows.
eddy_status eddy_send_trailers(eddy_endpoint *endpoint,
                               uint64_t connection,
                               uint64_t stream,
                               const eddy_header *headers,
                               size_t header_count);

// Has a server reject further requests, which their client may then send on a new connection.
// Those that have begun go on.
eddy_status eddy_send_goaway(eddy_endpoint *endpoint, uint64_t connection);

// Takes datagrams that have arrived over `route`, end to end as GRO gives them. Each but the last
// has `segment_size` bytes, and 0 stands for a single one. `ecn` is their two ECN bits, or 0.
//
// `data` stays yours, but is overwritten.
eddy_status eddy_receive(eddy_endpoint *endpoint,
                         const eddy_route *route,
                         uint8_t *data,
                         size_t len,
                         size_t segment_size,
                         uint8_t ecn);

// Runs the timers and the handshakes that are due, and writes the next burst of up to
// `max_datagrams` to your `buffer`, end to end as GSO takes them. Call it until it gives
// `EDDY_AGAIN`. The buffer should hold 64 KiB. It must hold 1200 bytes, and have been initialised once.
eddy_status eddy_poll_transmit(eddy_endpoint *endpoint,
                               uint8_t *buffer,
                               size_t capacity,
                               size_t max_datagrams,
                               eddy_transmit *transmit);

// Says how long you may wait for a datagram before you poll for events and bursts again. That is 0
// if there is work, and `UINT64_MAX` if there is no timer. Ask last, since any call can change it.
eddy_status eddy_poll_timeout(eddy_endpoint *endpoint, uint64_t *nanoseconds);

// Has a client begin another path, or gives `EDDY_AGAIN` until `EDDY_EVENT_PATH_OPENABLE`. A
// `backup` is used only when no other works. Send each burst from the local address that it names.
//
// The connection owns the path. If that is lost, its route is tried again under a new ID.
eddy_status eddy_path_open(eddy_endpoint *endpoint,
                           uint64_t connection,
                           const eddy_route *route,
                           bool backup,
                           uint64_t *path);

// Abandons a path other than the last open one. What it has not delivered is sent on the others.
eddy_status eddy_path_close(eddy_endpoint *endpoint, uint64_t connection, uint64_t path);

// Says whether both ends are to use a path only when no other works.
eddy_status eddy_path_set_backup(eddy_endpoint *endpoint,
                                 uint64_t connection,
                                 uint64_t path,
                                 bool backup);

// Copies the counters of the path at `index`, in the order of their IDs. Past the last it gives
// `EDDY_END`.
eddy_status eddy_path_get_stats(eddy_endpoint *endpoint,
                                uint64_t connection,
                                size_t index,
                                eddy_path_stats *stats);

// Opens a stream, or gives `EDDY_AGAIN` until `EDDY_EVENT_OPENABLE`. Not on HTTP/3.
//
// The connection owns its streams. It frees one when you have read its end or an error, or stopped
// it, and have finished or reset it. The peer gets credit for new streams only then.
eddy_status eddy_stream_open(eddy_endpoint *endpoint,
                             uint64_t connection,
                             bool bidirectional,
                             uint64_t *stream);

// Takes the next bytes that have arrived, without a copy. It gives `EDDY_AGAIN` until
// `EDDY_EVENT_READABLE`, and `EDDY_END` once at the end of a whole stream.
//
// You borrow `*data`, until the next read of any stream or datagram on this endpoint.
eddy_status eddy_stream_read(eddy_endpoint *endpoint,
                             uint64_t connection,
                             uint64_t stream,
                             const uint8_t **data,
                             size_t *len);

// Like `eddy_stream_read`, but it takes exactly `wanted` bytes in one piece, or fewer if the stream
// ends first. Those that arrive after the first call are decrypted where you will read them, unless
// they span HTTP/3's DATA frames.
//
// This may allocate `wanted` bytes at once, so check a length that came from the peer.
eddy_status eddy_stream_read_contiguous(eddy_endpoint *endpoint,
                                        uint64_t connection,
                                        uint64_t stream,
                                        size_t wanted,
                                        const uint8_t **data,
                                        size_t *len);

// Copies as much of `data` as there is room for, and sets `*written`. Without any room it gives
// `EDDY_AGAIN`. After that, or a short write, wait for `EDDY_EVENT_WRITABLE`.
eddy_status eddy_stream_write(eddy_endpoint *endpoint,
                              uint64_t connection,
                              uint64_t stream,
                              const uint8_t *data,
                              size_t len,
                              size_t *written);

// Like `eddy_stream_write`, but without a copy. On HTTP/3 it takes all of `data`, or none.
//
// You lend `data`, and must keep it unchanged until `release(context)` is called. That happens
// exactly once for each call, whatever its result: during it, during a later call on the endpoint,
// or when that is freed. Both may be NULL for memory that outlives the endpoint.
eddy_status eddy_stream_write_lent(eddy_endpoint *endpoint,
                                   uint64_t connection,
                                   uint64_t stream,
                                   const uint8_t *data,
                                   size_t len,
                                   eddy_release release,
                                   void *context,
                                   size_t *written);

// Ends a stream after what has been written. On HTTP/3 it fails unless the message is whole.
eddy_status eddy_stream_finish(eddy_endpoint *endpoint, uint64_t connection, uint64_t stream);

// Abandons the sending direction of a stream. Data not yet delivered is lost.
eddy_status eddy_stream_reset(eddy_endpoint *endpoint,
                              uint64_t connection,
                              uint64_t stream,
                              uint64_t code);

// Discards the rest of a stream, and asks the peer to stop sending it.
eddy_status eddy_stream_stop(eddy_endpoint *endpoint,
                             uint64_t connection,
                             uint64_t stream,
                             uint64_t code);

// Streams of higher priority send first, and equals take turns. The default is 0.
eddy_status eddy_stream_set_priority(eddy_endpoint *endpoint,
                                     uint64_t connection,
                                     uint64_t stream,
                                     int32_t priority);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* EDDY_H */
