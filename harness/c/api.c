// Calls every function of the C API, between a client and a server that are joined in memory.
//   api CERTIFICATE_FILE KEY_FILE
#include <arpa/inet.h>
#include <assert.h>
#include <eddy.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IS(expected, call) expect(expected, call, __LINE__)
#define OK(call) IS(EDDY_OK, call)
// Repeats a call, with datagrams carried in between, while it gives EDDY_AGAIN.
#define UNTIL(expected, call)                                                \
    do {                                                                     \
        eddy_status last;                                                    \
        while ((last = (call)) == EDDY_AGAIN) carry();                       \
        IS(expected, last);                                                  \
    } while (0)

static eddy_endpoint *client, *server;
static uint64_t near, far; // The connection's IDs at the client and at the server.
static char **arguments;
static int releases;
static const uint8_t *data;
static size_t len;

static void expect(eddy_status expected, eddy_status got, int line) {
    if (got == expected) return;
    fprintf(stderr, "line %d: got %d and not %d (%s)\n", line, got, expected, eddy_last_error());
    exit(1);
}

static void carry_from(eddy_endpoint *sender, eddy_endpoint *receiver) {
    static uint8_t buffer[1 << 16];
    eddy_transmit burst;
    while (eddy_poll_transmit(sender, buffer, sizeof buffer, 16, &burst) == EDDY_OK) {
        eddy_route route = {burst.route.remote, burst.route.local};
        OK(eddy_receive(receiver, &route, buffer, burst.len, burst.segment_size, burst.ecn));
    }
}

static void carry(void) {
    uint64_t waits[2];
    carry_from(client, server), carry_from(server, client);
    OK(eddy_poll_timeout(client, &waits[0]));
    OK(eddy_poll_timeout(server, &waits[1]));
    if (waits[0] > 0 && waits[1] > 0) usleep(200);
}

// Skips all other events of this endpoint.
static eddy_event await(eddy_endpoint *endpoint, eddy_event_kind kind) {
    eddy_event event;
    do UNTIL(EDDY_OK, eddy_poll_event(endpoint, &event));
    while (event.kind != kind);
    return event;
}

static eddy_route route_from(uint16_t port) {
    eddy_route route = {0};
    *(struct sockaddr_in *)&route.local = (struct sockaddr_in){AF_INET, htons(port), {htonl(0xc0000201)}, {0}};
    *(struct sockaddr_in *)&route.remote = (struct sockaddr_in){AF_INET, htons(443), {htonl(0xc0000202)}, {0}};
    return route;
}

// Both ends trust the one certificate, so this is mutual TLS.
static void start(const char *alpn, const char *name) {
    eddy_endpoint_free(client), eddy_endpoint_free(server);
    eddy_config *config;
    OK(eddy_config_new(&config));
    OK(eddy_config_load_identity(config, arguments[1], arguments[2]));
    OK(eddy_config_load_trust(config, arguments[1]));
    OK(eddy_config_set_alpn(config, alpn));
    OK(eddy_config_set_congestion(config, "cubic"));
    OK(eddy_client_new(config, &client));
    OK(eddy_server_new(config, &server));
    eddy_config_free(config);
    eddy_route route = route_from(1);
    OK(eddy_connect(client, &route, name, &near));
}

static void connect_with(const char *alpn) {
    start(alpn, "localhost");
    assert(await(client, EDDY_EVENT_CONNECTED).connection == near);
    far = await(server, EDDY_EVENT_CONNECTED).connection;
}

static void release(void *memory) { free(memory), releases++; }

static void write_text(eddy_endpoint *endpoint, uint64_t connection, uint64_t stream, const char *text) {
    OK(eddy_stream_write(endpoint, connection, stream, (const uint8_t *)text, strlen(text), &len));
    assert(len == strlen(text));
}

static bool has_read(const char *text) { return len == strlen(text) && !memcmp(data, text, len); }

static void bad_settings_are_errors(void) {
    eddy_config *config;
    IS(EDDY_ERR_NULL, eddy_config_new(NULL));
    OK(eddy_config_new(&config));
    IS(EDDY_ERR_NULL, eddy_config_load_identity(config, NULL, "key"));
    IS(EDDY_ERR_TLS, eddy_config_load_trust(config, "missing.pem"));
    assert(strstr(eddy_last_error(), "missing.pem"));
    IS(EDDY_ERR_INVALID, eddy_config_set(config, 999, 0));
    IS(EDDY_ERR_INVALID, eddy_config_set(config, EDDY_OPTION_IDLE_TIMEOUT, UINT64_MAX));
    IS(EDDY_ERR_INVALID, eddy_config_set_alpn(config, ""));
    IS(EDDY_ERR_INVALID, eddy_config_set_congestion(config, "vegas"));
    IS(EDDY_ERR_INVALID, eddy_server_new(config, &server));
    IS(EDDY_ERR_NULL, eddy_client_new(NULL, &client));
    eddy_config_free(config), eddy_config_free(NULL);
    assert(eddy_version()[0]);
}

static void null_pointers_and_stale_ids_are_errors(void) {
    connect_with("raw");
    uint64_t stream;
    eddy_route nowhere = {0}, route = route_from(1);
    eddy_stats stats;
    eddy_transmit burst;
    IS(EDDY_ERR_NULL, eddy_poll_event(NULL, NULL));
    IS(EDDY_ERR_NULL, eddy_poll_event(client, NULL));
    IS(EDDY_ERR_NULL, eddy_receive(client, &route, NULL, 9, 0, 0));
    OK(eddy_receive(client, &route, NULL, 0, 0, 0));
    IS(EDDY_ERR_INVALID, eddy_receive(client, &nowhere, NULL, 0, 0, 0));
    IS(EDDY_ERR_INVALID, eddy_poll_transmit(client, (uint8_t[9]){0}, 9, 1, &burst));
    IS(EDDY_ERR_INVALID, eddy_connect(server, &route, "localhost", &stream));
    IS(EDDY_ERR_INVALID, eddy_send_request(client, near, "GET", "https://a/", NULL, 0, &stream));
    IS(EDDY_ERR_INVALID, eddy_close(client, near, UINT64_MAX, ""));
    for (uint64_t id = 2; id; id = id == 2 ? UINT64_MAX : 0) {
        IS(EDDY_ERR_UNKNOWN_ID, eddy_get_stats(client, id, &stats));
        IS(EDDY_ERR_UNKNOWN_ID, eddy_stream_read(client, near, id, &data, &len));
        IS(EDDY_ERR_UNKNOWN_ID, eddy_stream_write_lent(client, near, id, NULL, 0, NULL, NULL, &len));
        IS(EDDY_ERR_UNKNOWN_ID, eddy_stream_finish(client, near, id));
        IS(EDDY_ERR_UNKNOWN_ID, eddy_stream_reset(client, near, id, 0));
        IS(EDDY_ERR_UNKNOWN_ID, eddy_stream_stop(client, near, id, 0));
        IS(EDDY_ERR_UNKNOWN_ID, eddy_stream_set_priority(client, near, id, 0));
        IS(EDDY_ERR_UNKNOWN_ID, eddy_path_close(client, near, id));
    }
    IS(EDDY_ERR_NULL, eddy_stream_write_lent(NULL, near, 0, NULL, 0, release, malloc(1), &len));
    assert(releases == 1);

    OK(eddy_set_user_data(server, far, &stats));
    OK(eddy_close_when_flushed(client, near, 7, "bye"));
    eddy_event event = await(server, EDDY_EVENT_CLOSED);
    assert(event.status == EDDY_END && event.code == 7 && strstr(event.reason, "bye") && event.user_data == &stats);
    IS(EDDY_ERR_CONNECTION_LOST, eddy_stream_open(server, far, true, &stream));
    IS(EDDY_AGAIN, eddy_poll_event(server, &event));
    IS(EDDY_ERR_UNKNOWN_ID, eddy_get_stats(server, far, &stats));
}

static void a_failed_handshake_is_an_event_only_at_the_client(void) {
    start("h3", "other.example");
    eddy_event event = await(client, EDDY_EVENT_CLOSED);
    assert(event.status == EDDY_ERR_CONNECTION_LOST && event.reason[0]);
    for (int round = 0; round < 9; round++) carry();
    IS(EDDY_AGAIN, eddy_poll_event(server, &event));
    OK(eddy_endpoint_check_idle(server));
}

static void a_large_piece_is_read_where_it_was_decrypted(void) {
    enum { SIZE = 600000 };
    connect_with("raw");
    uint64_t stream;
    uint8_t *lent = malloc(SIZE);
    for (int i = 0; i < SIZE; i++) lent[i] = i % 251;
    OK(eddy_stream_open(client, near, false, &stream));
    OK(eddy_stream_set_priority(client, near, stream, 1));
    write_text(client, near, stream, "head");
    assert(await(server, EDDY_EVENT_STREAM).id == stream);
    OK(eddy_stream_read(server, far, stream, &data, &len));
    assert(has_read("head"));
    IS(EDDY_AGAIN, eddy_stream_read_contiguous(server, far, stream, SIZE, &data, &len));

    releases = 0;
    OK(eddy_stream_write_lent(client, near, stream, lent, SIZE, release, lent, &len));
    assert(len == SIZE && releases == 0);
    OK(eddy_stream_finish(client, near, stream));
    assert(await(client, EDDY_EVENT_FINISHED).id == stream && releases == 1);
    OK(eddy_stream_read_contiguous(server, far, stream, SIZE, &data, &len));
    assert(len == SIZE);
    for (int i = 0; i < SIZE; i++) assert(data[i] == i % 251);
    IS(EDDY_END, eddy_stream_read(server, far, stream, &data, &len));
    eddy_stats stats;
    OK(eddy_get_stats(server, far, &stats));
    assert(stats.stream_bytes_received > SIZE && stats.stream_bytes_copied < SIZE / 100);

    // This is still unsent when the endpoint is freed.
    OK(eddy_stream_open(client, near, false, &stream));
    lent = calloc(9, 1);
    OK(eddy_stream_write_lent(client, near, stream, lent, 9, release, lent, &len));
}

static void resets_and_stops_carry_their_codes(void) {
    connect_with("raw");
    uint64_t stream;
    OK(eddy_stream_open(client, near, true, &stream));
    OK(eddy_stream_reset(client, near, stream, 11));
    OK(eddy_stream_stop(client, near, stream, 12));
    assert(await(server, EDDY_EVENT_STOPPED).code == 12);
    IS(EDDY_ERR_ABORTED, eddy_stream_read(server, far, stream, &data, &len));
    assert(eddy_last_error_code() == 11);
}

static void datagrams_move_to_a_second_path(void) {
    connect_with("raw");
    uint64_t path;
    eddy_route route = route_from(2);
    eddy_path_stats stats;
    UNTIL(EDDY_OK, eddy_path_open(client, near, &route, true, &path));
    assert(await(client, EDDY_EVENT_PATH_CHANGED).id == path);
    OK(eddy_path_set_backup(client, near, path, false));
    OK(eddy_path_close(client, near, 0));
    IS(EDDY_ERR_INVALID, eddy_path_close(client, near, path));

    static const uint8_t large[2000];
    OK(eddy_datagram_max_size(client, near, &len));
    IS(EDDY_ERR_TOO_LARGE, eddy_datagram_send(client, near, large, len + 1));
    OK(eddy_datagram_send(client, near, (const uint8_t *)"ping", 4));
    await(server, EDDY_EVENT_DATAGRAM);
    OK(eddy_datagram_read(server, far, &data, &len));
    assert(has_read("ping"));
    OK(eddy_path_get_stats(client, near, 0, &stats));
    assert(stats.state == EDDY_PATH_CLOSED);
    OK(eddy_path_get_stats(client, near, 1, &stats));
    assert(stats.id == path && stats.state == EDDY_PATH_OPEN && !stats.is_backup && stats.bytes_sent > 0);
    assert(!memcmp(&stats.route, &route, sizeof route));
    IS(EDDY_END, eddy_path_get_stats(client, near, 2, &stats));
}

static void http3_has_heads_content_and_trailers(void) {
    connect_with("h3");
    uint64_t stream;
    const eddy_header name = {"X-Name", "Eddy"}, injection = {"a", "b\r\nc: d"}, half = {"a", NULL};
    IS(EDDY_ERR_INVALID, eddy_send_request(client, near, "GET", "https://a/", &injection, 1, &stream));
    IS(EDDY_ERR_NULL, eddy_send_request(client, near, "GET", "https://a/", &half, 1, &stream));
    IS(EDDY_ERR_INVALID, eddy_stream_open(client, near, true, &stream));
    OK(eddy_send_request(client, near, "POST", "https://a:1/b?c", &name, 1, &stream));
    // Each is a DATA frame of its own.
    write_text(client, near, stream, "one "), write_text(client, near, stream, "two three");
    OK(eddy_send_trailers(client, near, stream, &name, 1));
    OK(eddy_stream_finish(client, near, stream));

    eddy_message message = await(server, EDDY_EVENT_HEADERS).message;
    assert(!strcmp(message.method, "POST") && !strcmp(message.authority, "a:1") && !strcmp(message.path, "/b?c"));
    assert(message.header_count == 1 && !strcmp(message.headers[0].name, "x-name"));
    UNTIL(EDDY_OK, eddy_stream_read_contiguous(server, far, stream, 7, &data, &len));
    assert(has_read("one two"));
    UNTIL(EDDY_OK, eddy_stream_read_contiguous(server, far, stream, 7, &data, &len));
    assert(has_read(" three"));
    IS(EDDY_END, eddy_stream_read(server, far, stream, &data, &len));
    assert(!strcmp(await(server, EDDY_EVENT_TRAILERS).message.headers[0].value, "Eddy"));

    OK(eddy_send_response(server, far, stream, 103, NULL, 0));
    OK(eddy_send_response(server, far, stream, 201, &(eddy_header){"content-length", "2"}, 1));
    IS(EDDY_ERR_INVALID, eddy_stream_finish(server, far, stream));
    write_text(server, far, stream, "ok");
    OK(eddy_stream_finish(server, far, stream));
    assert(await(client, EDDY_EVENT_HEADERS).message.status == 201);
    UNTIL(EDDY_OK, eddy_stream_read(client, near, stream, &data, &len));
    assert(has_read("ok"));

    OK(eddy_send_goaway(server, far));
    OK(eddy_send_request(client, near, "GET", "https://a/", NULL, 0, &stream));
    assert(await(client, EDDY_EVENT_REQUEST_FAILED).status == EDDY_ERR_REJECTED);
    OK(eddy_endpoint_close(server, EDDY_H3_NO_ERROR, ""));
    assert(await(client, EDDY_EVENT_CLOSED).code == EDDY_H3_NO_ERROR);
}

// Both are larger than the window of a stream that is not being read.
static void nothing_is_lost_to_a_reader_that_pauses(void) {
    static const uint8_t large[4 << 20];
    uint64_t stream;
    connect_with("raw");
    OK(eddy_stream_open(client, near, false, &stream));
    OK(eddy_stream_write(client, near, stream, large, sizeof large, &len));
    size_t unread = len;
    assert(unread < sizeof large);
    await(server, EDDY_EVENT_STREAM);
    for (; unread; unread -= len) UNTIL(EDDY_OK, eddy_stream_read(server, far, stream, &data, &len));
    assert(await(client, EDDY_EVENT_WRITABLE).id == stream);

    connect_with("h3");
    IS(EDDY_ERR_INVALID, eddy_datagram_send(client, near, large, 1));
    OK(eddy_send_request(client, near, "PUT", "https://a/", NULL, 0, &stream));
    OK(eddy_stream_write_lent(client, near, stream, large, sizeof large, NULL, NULL, &len));
    OK(eddy_stream_finish(client, near, stream));
    OK(eddy_close_when_flushed(client, near, EDDY_H3_NO_ERROR, ""));
    await(server, EDDY_EVENT_HEADERS);
    eddy_event event;
    for (int round = 0; round < 1000; round++) carry(), eddy_poll_event(client, &event);
    for (unread = sizeof large; unread; unread -= len) {
        eddy_status status;
        while ((status = eddy_stream_read(server, far, stream, &data, &len)) == EDDY_AGAIN)
            carry(), eddy_poll_event(client, &event);
        OK(status);
    }
    assert(await(server, EDDY_EVENT_CLOSED).code == EDDY_H3_NO_ERROR);
}

int main(int argc, char **argv) {
    assert(argc == 3);
    arguments = argv;
    bad_settings_are_errors();
    null_pointers_and_stale_ids_are_errors();
    a_failed_handshake_is_an_event_only_at_the_client();
    a_large_piece_is_read_where_it_was_decrypted();
    resets_and_stops_carry_their_codes();
    datagrams_move_to_a_second_path();
    http3_has_heads_content_and_trailers();
    nothing_is_lost_to_a_reader_that_pauses();
    eddy_endpoint_free(client), eddy_endpoint_free(server);
    assert(releases == 2);
    return 0;
}
