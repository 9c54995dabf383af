//! ICMP errors reach the connection that they are about, and no other.

use crate::*;

#[tokio::test]
async fn a_closed_port_ends_its_handshakes_and_disturbs_no_other_connection() {
    let one = Endpoint::builder();
    let steered = one.clone().workers(Workers::new(3).unwrap());
    for builder in [one, steered.clone().kernel_steering(false), steered] {
        let client = builder.bind(address("[::]:0")).build().unwrap();
        let ends = Ends { client, ..Ends::new(configs(|_| {})) };
        let (client, server) = ends.connect().await;
        let refusals = async {
            for local in [LOOPBACK, "[::1]:0"].repeat(3) {
                // Its port stays taken, but the kernel answers others with Port Unreachable.
                let closed = std::net::UdpSocket::bind(local).unwrap();
                let to = closed.local_addr().unwrap();
                closed.connect(to).unwrap();
                let (first, second) = tokio::join!(ends.dial(to), ends.dial(to));
                for error in [first.unwrap_err(), second.unwrap_err()] {
                    assert_eq!(error, ConnectionError::Unreachable(Unreachable::Port));
                }
            }
        };
        tokio::join!(refusals, transfer(&client, &server, 300_000));
    }
}

#[tokio::test]
async fn a_send_that_the_system_refuses_ends_the_handshake() {
    // Loopback's broadcast address needs an option that the socket does not have.
    let error = Ends::new(configs(|_| {})).dial(address("127.255.255.255:9")).await.unwrap_err();
    assert_eq!(error, ConnectionError::Unreachable(Unreachable::Prohibited));
}
