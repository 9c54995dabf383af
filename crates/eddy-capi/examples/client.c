// Fetches https://HOST:PORT/PATH over HTTP/3, and writes the content to standard output.
//   cc client.c -o client $(pkg-config --cflags --libs eddy)
//   ./client HOST PORT /PATH [CA_FILE]
#include "udp.h"

static char *url;
static bool is_success, is_whole;

static void read_content(eddy_endpoint *endpoint, uint64_t connection, uint64_t stream) {
    const uint8_t *data;
    size_t len;
    eddy_status status;
    while ((status = eddy_stream_read(endpoint, connection, stream, &data, &len)) == EDDY_OK)
        if (fwrite(data, 1, len, stdout) != len) fail("standard output", strerror(errno));
    if (status == EDDY_AGAIN) return;
    is_whole = status == EDDY_END;
    if (!is_whole) fprintf(stderr, "%s\n", eddy_last_error());
    CHECK(eddy_close(endpoint, connection, EDDY_H3_NO_ERROR, ""));
}

static void on_event(eddy_endpoint *endpoint, const eddy_event *event) {
    const eddy_header agent = {"user-agent", "eddy-c-example"};
    uint64_t stream;
    switch (event->kind) {
    case EDDY_EVENT_CONNECTED:
        if (eddy_send_request(endpoint, event->connection, "GET", url, &agent, 1, &stream) != EDDY_OK)
            fail("cannot send the request", eddy_last_error());
        CHECK(eddy_stream_finish(endpoint, event->connection, stream));
        break;
    case EDDY_EVENT_HEADERS:
        is_success = event->message.status / 100 == 2;
        fprintf(stderr, "HTTP/3 %u\n", event->message.status);
        for (size_t i = 0; i < event->message.header_count; i++)
            fprintf(stderr, "%s: %s\n", event->message.headers[i].name, event->message.headers[i].value);
        break;
    case EDDY_EVENT_READABLE:
        if (!is_whole) read_content(endpoint, event->connection, event->id);
        break;
    case EDDY_EVENT_REQUEST_FAILED:
        fprintf(stderr, "%s\n", event->reason);
        CHECK(eddy_close(endpoint, event->connection, EDDY_H3_NO_ERROR, ""));
        break;
    case EDDY_EVENT_CLOSED:
        if (!is_whole && event->status != EDDY_OK) fprintf(stderr, "%s\n", event->reason);
        break;
    default:
        break;
    }
}

int main(int argc, char **argv) {
    if (argc != 4 && argc != 5) fail("usage", "client HOST PORT /PATH [CA_FILE]");
    const char *format = strchr(argv[1], ':') ? "https://[%s]:%s%s" : "https://%s:%s%s";
    if (asprintf(&url, format, argv[1], argv[2], argv[3]) < 0) fail("asprintf", strerror(errno));

    eddy_config *config;
    eddy_endpoint *endpoint;
    CHECK(eddy_config_new(&config));
    CHECK(eddy_config_set(config, EDDY_OPTION_KEEP_ALIVE, 5000));
    if (argc == 5) CHECK(eddy_config_load_trust(config, argv[4]));
    CHECK(eddy_client_new(config, &endpoint));
    eddy_config_free(config);

    struct udp udp = udp_open(argv[1], argv[2], false);
    uint64_t connection;
    CHECK(eddy_connect(endpoint, &udp.route, argv[1], &connection));
    udp_run_until_idle(&udp, endpoint, on_event);
    eddy_endpoint_free(endpoint);
    free(url);
    return is_success && is_whole && fflush(stdout) == 0 ? 0 : 1;
}
