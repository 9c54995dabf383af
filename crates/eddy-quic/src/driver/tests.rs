//! A change of the source address, with other loopback addresses in place of other networks.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::net::UdpSocket;

use crate::tls::{self, Identity, Trust};
use crate::{ClientConfig, Endpoint, ServerConfig};

const OLD: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2));
const NEW: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 3));

thread_local! {
    /// Stands in for the routing table.
    pub(crate) static PREFERRED_SOURCE: Cell<Option<IpAddr>> = const { Cell::new(None) };
}

/// Carries the datagrams of the preferred source only. Notes each source with its connection IDs.
async fn relay(socket: UdpSocket, server: SocketAddr, seen: &RefCell<HashSet<(IpAddr, Vec<u8>)>>) {
    let (mut buffer, mut client) = ([0; 2000], server);
    loop {
        let (len, from) = socket.recv_from(&mut buffer).await.unwrap();
        if from != server {
            client = from;
            seen.borrow_mut().extend((buffer[0] < 0x80).then(|| (from.ip(), buffer[1..9].into())));
        }
        if Some(client.ip()) == PREFERRED_SOURCE.get() {
            let to = if from == server { client } else { server };
            socket.send_to(&buffer[..len], to).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_client_that_only_receives_moves_to_a_new_source_with_a_new_connection_id() {
    PREFERRED_SOURCE.set(Some(OLD));
    let identity = Identity::self_signed(&["a"]).unwrap();
    let config = ServerConfig::new(tls::server(&identity, &["test"]).unwrap());
    let listener = Endpoint::server(config, "127.0.0.1:0".parse().unwrap()).unwrap();
    let (socket, seen) = (UdpSocket::bind("127.0.0.1:0").await.unwrap(), RefCell::default());
    let config = ClientConfig::new(tls::client(Trust::Insecure, &["test"]).unwrap());
    let endpoint = Endpoint::client("0.0.0.0:0".parse().unwrap()).unwrap();
    let connecting = endpoint.connect_with(config, socket.local_addr().unwrap(), "a").unwrap();
    let download = async {
        let accepted = async { listener.accept().await.unwrap().await };
        let (client, server) = tokio::try_join!(connecting, accepted).unwrap();
        let mut send = server.open_uni().await.unwrap();
        send.write_all(b"old").await.unwrap();
        let mut recv = client.accept_uni().await.unwrap();
        while client.stats().paths[0].in_flight + server.stats().paths[0].in_flight > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        PREFERRED_SOURCE.set(Some(NEW));
        send.write_all(b"new").await.unwrap();
        send.finish().unwrap();
        assert_eq!(recv.read_to_end(6).await.unwrap(), b"oldnew");
        client.stats().paths.remove(0)
    };
    let path = tokio::select! {
        path = download => path,
        () = relay(socket, listener.local_addr().unwrap(), &seen) => unreachable!(),
    };
    assert_eq!((path.local.ip(), path.migrations), (NEW, 1));
    let (sources, ids): (HashSet<_>, HashSet<_>) = seen.borrow().iter().cloned().unzip();
    assert_eq!((sources, ids.len()), ([OLD, NEW].into(), seen.borrow().len()));
}
