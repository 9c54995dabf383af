// One side of the benchmark's transfer on one stream, with the settings of its Rust twin.
//   bulk BYTES PATTERN_FILE CERTIFICATE_FILE KEY_FILE [PORT]
// Without a port it sends, and prints its address. With one it receives, and prints the figures.
#include "udp.h"

#include <time.h>

#define PERIOD 262147

static uint8_t pattern[PERIOD];
static uint64_t total, done;
static double start[2];
static bool has_ended;

// Seconds on the wall clock, or of this process's processor time.
static double seconds(int clock) {
    struct timespec now;
    clock_gettime(clock ? CLOCK_PROCESS_CPUTIME_ID : CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static size_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

static void send_pattern(eddy_endpoint *endpoint, const eddy_event *event) {
    has_ended |= event->kind == EDDY_EVENT_CLOSED;
    if (event->kind != EDDY_EVENT_STREAM && event->kind != EDDY_EVENT_WRITABLE) return;
    for (size_t written; done < total; done += written) {
        size_t at = done % PERIOD, len = least(PERIOD - at, total - done);
        eddy_status status =
            eddy_stream_write_lent(endpoint, event->connection, event->id, pattern + at, len, NULL, NULL, &written);
        CHECK(status);
        if (status == EDDY_AGAIN) return;
    }
    CHECK(eddy_stream_finish(endpoint, event->connection, event->id));
}

static void check(const uint8_t *data, size_t len) {
    if (done == 0) start[0] = seconds(0), start[1] = seconds(1);
    for (size_t part; len > 0; data += part, len -= part, done += part) {
        part = least(len, PERIOD - done % PERIOD);
        if (memcmp(data, pattern + done % PERIOD, part)) fail("the stream", "wrong bytes were delivered");
    }
}

static void receive_pattern(eddy_endpoint *endpoint, const eddy_event *event) {
    uint64_t connection = event->connection, stream;
    const uint8_t *data;
    size_t len;
    eddy_status status;
    if (event->kind == EDDY_EVENT_CONNECTED) {
        CHECK(eddy_stream_open(endpoint, connection, true, &stream));
        CHECK(eddy_stream_finish(endpoint, connection, stream));
    }
    if (event->kind != EDDY_EVENT_READABLE || has_ended) return;
    while ((status = eddy_stream_read(endpoint, connection, event->id, &data, &len)) == EDDY_OK) check(data, len);
    CHECK(status);
    if (status == EDDY_AGAIN) return;
    printf("{\"gbit_per_s\": %f, \"receiver_ms_per_gb\": %f}\n", 8e-9 * done / (seconds(0) - start[0]),
           1e12 * (seconds(1) - start[1]) / done);
    has_ended = true;
    CHECK(eddy_close(endpoint, connection, 0, ""));
}

int main(int argc, char **argv) {
    bool is_server = argc == 5;
    FILE *file = argc < 5 ? NULL : fopen(argv[2], "rb");
    if (!file || fread(pattern, PERIOD, 1, file) != 1) fail("usage", "see the top of bulk.c");
    total = strtoull(argv[1], NULL, 10);

    eddy_config *config;
    eddy_endpoint *endpoint;
    CHECK(eddy_config_new(&config));
    CHECK(eddy_config_set_alpn(config, "harness"));
    CHECK(eddy_config_set(config, EDDY_OPTION_MAX_UDP_PAYLOAD, 1350));
    CHECK(eddy_config_set(config, EDDY_OPTION_MTU_DISCOVERY, 0));
    CHECK(eddy_config_set(config, EDDY_OPTION_STREAM_WINDOW, 4 << 20));
    CHECK(eddy_config_set(config, EDDY_OPTION_CONNECTION_WINDOW, 8 << 20));
    CHECK(is_server ? eddy_config_load_identity(config, argv[3], argv[4]) : eddy_config_load_trust(config, argv[3]));
    CHECK(is_server ? eddy_server_new(config, &endpoint) : eddy_client_new(config, &endpoint));

    struct udp udp = udp_open("127.0.0.1", is_server ? "0" : argv[5], is_server);
    if (is_server) {
        printf("127.0.0.1:%d\n", ntohs(((struct sockaddr_in *)&udp.route.local)->sin_port));
        fflush(stdout);
        while (!has_ended) udp_round(&udp, endpoint, send_pattern, true);
    } else {
        CHECK(eddy_connect(endpoint, &udp.route, "localhost", &(uint64_t){0}));
        udp_run_until_idle(&udp, endpoint, receive_pattern);
    }
    if (done != total) fail("the stream", "it is not whole");
    return 0;
}
