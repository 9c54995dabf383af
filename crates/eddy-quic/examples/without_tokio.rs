//! `eddy-core` on blocking sockets: the whole duty of a driver, for any number of connections.

mod common;

use std::io::ErrorKind;
use std::net::UdpSocket;
use std::ops::DerefMut;
use std::task::Waker;
use std::time::{Duration, Instant};

use common::Result;
use eddy_core::{
    Batch, Connection, ConnectionOwner, Dir, Endpoint, EndpointConfig, Event, Route, Shard,
};

/// A connection, and the function that acts on its events.
struct Application(Connection, fn(&mut Connection, Event));

impl ConnectionOwner for Application {
    fn connection(&mut self) -> impl DerefMut<Target = Connection> {
        &mut self.0
    }

    fn dispatch_events(&mut self, _: Instant) -> bool {
        while let Some(event) = self.0.poll_event() {
            self.1(&mut self.0, event);
            // This thread is the driver, so there is nobody to wake.
            _ = self.0.schedule();
        }
        false
    }
}

/// One round, and the wait for the next.
fn round(shard: &mut Shard<Application>, socket: &UdpSocket, buffer: &mut [u8]) -> Result<()> {
    shard.handle_timeout(Instant::now());
    while shard.advance_handshakes(Instant::now(), |_| true) {}
    while let Some(client) = shard.poll_incoming() {
        shard.insert(Instant::now(), Application(client.accept(Instant::now(), None), greet));
    }
    while let Some((transmit, _)) = shard.poll_transmit(Instant::now(), 1, buffer, |_| true) {
        socket.send_to(&buffer[..transmit.len], transmit.route.remote)?;
    }
    let wait = shard.poll_timeout().map(|at| at.saturating_duration_since(Instant::now()));
    socket.set_nonblocking(shard.has_work(Waker::noop()))?;
    socket.set_read_timeout(wait.map(|wait| wait.max(Duration::from_millis(1))))?;
    match socket.recv_from(buffer) {
        Ok((len, remote)) => {
            let route = Route { local: socket.local_addr()?, remote };
            shard.handle_batch(Instant::now(), Batch::new(route, None, &mut buffer[..len], len));
        }
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

fn main() -> Result<()> {
    let (client_config, server_config) = common::configs()?;
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    let remote = socket.local_addr()?;
    std::thread::spawn(move || {
        let mut shard = Shard::new(Endpoint::new(&EndpointConfig::default(), Some(server_config)));
        let mut buffer = vec![0; 1 << 16];
        while round(&mut shard, &socket, &mut buffer).is_ok() {}
    });

    let (socket, mut buffer) = (UdpSocket::bind("127.0.0.1:0")?, vec![0; 1 << 16]);
    let route = Route { local: socket.local_addr()?, remote };
    let mut shard = Shard::new(Endpoint::new(&EndpointConfig::default(), None));
    let connection = shard.endpoint().connect(Instant::now(), client_config, route, "localhost")?;
    shard.insert(Instant::now(), Application(connection, print_greeting));
    while !shard.is_idle() {
        round(&mut shard, &socket, &mut buffer)?;
    }
    Ok(())
}

fn greet(connection: &mut Connection, event: Event) {
    if event == Event::Connected
        && let Some(id) = connection.open(Dir::Uni)
    {
        let mut stream = connection.send_stream(id);
        _ = stream.write(b"hello without a runtime").and_then(|_| stream.finish());
    }
}

fn print_greeting(connection: &mut Connection, event: Event) {
    let Event::Readable(id) = event else { return };
    while let Ok(read) = connection.recv_stream(id).read(usize::MAX) {
        match read {
            Some(bytes) => println!("{}", String::from_utf8_lossy(&bytes)),
            None => connection.close(Instant::now(), 0u32.into(), b""),
        }
    }
}
