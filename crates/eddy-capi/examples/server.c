// Serves one file at / over HTTP/3, until SIGINT or SIGTERM.
//   cc server.c -o server $(pkg-config --cflags --libs eddy)
//   ./server ADDRESS PORT CERTIFICATE_FILE KEY_FILE FILE
#include "udp.h"

static char *content, content_length[24];
static size_t content_len;
static volatile sig_atomic_t is_stopping;

// A call that fails here means that the client has given the request up, which is no reason to exit.
static void respond(eddy_endpoint *endpoint, const eddy_event *request) {
    uint64_t connection = request->connection, stream = request->id;
    bool is_get = !strcmp(request->message.method, "GET"), is_head = !strcmp(request->message.method, "HEAD");
    size_t written;
    if (strcmp(request->message.path, "/")) {
        eddy_send_response(endpoint, connection, stream, 404, NULL, 0);
    } else if (!is_get && !is_head) {
        eddy_send_response(endpoint, connection, stream, 405, &(eddy_header){"allow", "GET, HEAD"}, 1);
    } else {
        eddy_send_response(endpoint, connection, stream, 200, &(eddy_header){"content-length", content_length}, 1);
        // The content outlives the endpoint, so it is sent from where it lies and needs no release.
        if (is_get)
            eddy_stream_write_lent(endpoint, connection, stream, (uint8_t *)content, content_len, NULL, NULL, &written);
    }
    if (eddy_stream_finish(endpoint, connection, stream) != EDDY_OK)
        eddy_stream_reset(endpoint, connection, stream, EDDY_H3_INTERNAL_ERROR);
}

static void on_event(eddy_endpoint *endpoint, const eddy_event *event) {
    const uint8_t *data;
    size_t len;
    if (event->kind == EDDY_EVENT_HEADERS) respond(endpoint, event);
    // A stream is freed only when its request has been read to its end.
    if (event->kind == EDDY_EVENT_READABLE)
        while (eddy_stream_read(endpoint, event->connection, event->id, &data, &len) == EDDY_OK) {}
}

static void read_file(const char *path) {
    FILE *file = fopen(path, "rb"), *memory = open_memstream(&content, &content_len);
    for (size_t len; file && (len = fread(udp_buffer, 1, sizeof udp_buffer, file));)
        fwrite(udp_buffer, 1, len, memory);
    if (!file || ferror(file) || ferror(memory) || fclose(file) || fclose(memory)) fail(path, strerror(errno));
    snprintf(content_length, sizeof content_length, "%zu", content_len);
}

static void stop(int signal) { is_stopping = signal; }

int main(int argc, char **argv) {
    if (argc != 6) fail("usage", "server ADDRESS PORT CERTIFICATE_FILE KEY_FILE FILE");
    read_file(argv[5]);

    eddy_config *config;
    eddy_endpoint *endpoint;
    CHECK(eddy_config_new(&config));
    CHECK(eddy_config_load_identity(config, argv[3], argv[4]));
    CHECK(eddy_server_new(config, &endpoint));
    eddy_config_free(config);

    // The signals are let through only during a wait, so that none comes just before one.
    sigset_t signals;
    sigemptyset(&signals), sigaddset(&signals, SIGINT), sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGINT, stop), signal(SIGTERM, stop);

    struct udp udp = udp_open(argv[1], argv[2], true);
    while (!is_stopping) udp_round(&udp, endpoint, on_event, true);
    CHECK(eddy_endpoint_close(endpoint, EDDY_H3_NO_ERROR, ""));
    udp_run_until_idle(&udp, endpoint, on_event);
    eddy_endpoint_free(endpoint);
    free(content);
    return 0;
}
