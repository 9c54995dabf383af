// Drives an endpoint on one UDP socket of Linux, with GSO and GRO. Both examples include it first.
#define _GNU_SOURCE
#include <eddy.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/udp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct udp {
    int fd;
    eddy_route route;    // Its remote address is a client's server.
    size_t max_segments; // 1 where GSO does not work.
};
typedef void handler(eddy_endpoint *endpoint, const eddy_event *event);

static uint8_t udp_buffer[1 << 16];

static inline void fail(const char *what, const char *why) {
    fprintf(stderr, "%s: %s\n", what, why);
    exit(1);
}
#define CHECK(call) ((call) < 0 ? fail(#call, eddy_last_error()) : (void)0)

// Binds to the address, or connects to it. A server must name one address, and not a wildcard.
static inline struct udp udp_open(const char *host, const char *port, bool is_server) {
    struct addrinfo *found, hints = {.ai_socktype = SOCK_DGRAM};
    int error = getaddrinfo(host, port, &hints, &found);
    if (error) fail(host, gai_strerror(error));
    struct udp udp = {.fd = socket(found->ai_family, SOCK_DGRAM, 0), .max_segments = 64};
    if (is_server ? bind(udp.fd, found->ai_addr, found->ai_addrlen)
                  : connect(udp.fd, found->ai_addr, found->ai_addrlen))
        fail(host, strerror(errno));
    memcpy(&udp.route.remote, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    getsockname(udp.fd, (void *)&udp.route.local, &(socklen_t){sizeof udp.route.local});

    // QUIC's packets must not be fragmented, and a burst must fit in the socket's buffer.
    int on = 1, probe = IP_PMTUDISC_PROBE, size = 4 << 20;
    setsockopt(udp.fd, IPPROTO_IP, IP_MTU_DISCOVER, &probe, sizeof probe);
    setsockopt(udp.fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, &probe, sizeof probe);
    setsockopt(udp.fd, SOL_UDP, UDP_GRO, &on, sizeof on);
    if (setsockopt(udp.fd, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof size))
        setsockopt(udp.fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof size);
    return udp;
}

// A burst that cannot be sent counts as lost.
static inline void udp_send(struct udp *udp, eddy_transmit *burst) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(uint16_t))] = {0};
    struct iovec data = {udp_buffer, burst->len};
    struct msghdr message = {.msg_name = &burst->route.remote, .msg_namelen = sizeof burst->route.remote,
                             .msg_iov = &data, .msg_iovlen = 1};
    if (burst->len > burst->segment_size) {
        message.msg_control = control, message.msg_controllen = sizeof control;
        struct cmsghdr *gso = CMSG_FIRSTHDR(&message);
        gso->cmsg_level = SOL_UDP, gso->cmsg_type = UDP_SEGMENT, gso->cmsg_len = CMSG_LEN(sizeof(uint16_t));
        *(uint16_t *)CMSG_DATA(gso) = burst->segment_size;
    }
    if (sendmsg(udp->fd, &message, 0) < 0 && errno == EIO) udp->max_segments = 1;
}

// Returns whether a batch was waiting.
static inline bool udp_receive(struct udp *udp, eddy_endpoint *endpoint) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    eddy_route route = udp->route;
    struct iovec data = {udp_buffer, sizeof udp_buffer};
    struct msghdr message = {.msg_name = &route.remote, .msg_namelen = sizeof route.remote, .msg_iov = &data,
                             .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    ssize_t len = recvmsg(udp->fd, &message, MSG_DONTWAIT);
    if (len < 0) return false;
    struct cmsghdr *gro = CMSG_FIRSTHDR(&message);
    CHECK(eddy_receive(endpoint, &route, udp_buffer, len, gro ? *(int *)CMSG_DATA(gro) : 0, 0));
    return true;
}

// One round: events, bursts, and a wait for datagrams. A signal ends the wait.
static inline void udp_round(struct udp *udp, eddy_endpoint *endpoint, handler *on_event, bool may_wait) {
    eddy_event event;
    eddy_transmit burst;
    uint64_t ns;
    while (eddy_poll_event(endpoint, &event) == EDDY_OK) on_event(endpoint, &event);
    while (eddy_poll_transmit(endpoint, udp_buffer, sizeof udp_buffer, udp->max_segments, &burst) == EDDY_OK)
        udp_send(udp, &burst);
    CHECK(eddy_poll_timeout(endpoint, &ns));
    if (!may_wait && eddy_endpoint_check_idle(endpoint) == EDDY_OK) return;
    struct timespec wait = {ns / 1000000000, ns % 1000000000};
    sigset_t none;
    sigemptyset(&none);
    if (ns > 0 && ppoll(&(struct pollfd){udp->fd, POLLIN, 0}, 1, &wait, &none) <= 0) return;
    for (int batches = 0; batches < 8 && udp_receive(udp, endpoint); batches++) {}
}

// Runs until every connection has ended.
static inline void udp_run_until_idle(struct udp *udp, eddy_endpoint *endpoint, handler *on_event) {
    while (eddy_endpoint_check_idle(endpoint) == EDDY_AGAIN) udp_round(udp, endpoint, on_event, false);
}
