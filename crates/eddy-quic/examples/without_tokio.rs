//! `eddy-core` on blocking sockets: the whole duty of a driver, with one connection a thread.

mod common;

use std::io::ErrorKind;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use common::Result;
use eddy_core::{Batch, Connection, Dir, Dispatch, Endpoint, EndpointConfig, Event, Route};

struct Driver {
    socket: UdpSocket,
    endpoint: Endpoint,
    connection: Option<Connection>,
}

impl Driver {
    /// Runs until the connection has ended, and tells `application` of each event.
    fn run(
        mut self,
        mut application: impl FnMut(&mut Connection, Event) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = vec![0; 1 << 16];
        loop {
            if let Some(connection) = &mut self.connection {
                connection.handle_timeout(Instant::now());
                while let Some(event) = connection.poll_event() {
                    application(connection, event)?;
                }
                while let Some(transmit) = connection.poll_transmit(Instant::now(), 1, &mut buffer)
                {
                    self.socket.send_to(&buffer[..transmit.len], transmit.route.remote)?;
                }
                if connection.is_silent() {
                    return Ok(());
                }
            }
            self.receive(&mut buffer)?;
        }
    }

    /// Waits for a datagram, or for the connection's deadline.
    fn receive(&mut self, buffer: &mut [u8]) -> Result<()> {
        let deadline = self.connection.as_ref().and_then(Connection::poll_timeout);
        let wait = deadline.map(|at| at.saturating_duration_since(Instant::now()));
        self.socket.set_read_timeout(wait.map(|wait| wait.max(Duration::from_millis(1))))?;
        let (len, remote) = match self.socket.recv_from(buffer) {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                return Ok(());
            }
            received => received?,
        };
        let (now, route) = (Instant::now(), Route { local: self.socket.local_addr()?, remote });
        let mut batch = Batch::new(route, None, &mut buffer[..len], len);
        match (self.endpoint.dispatch(now, &mut batch), &mut self.connection) {
            (Some(Dispatch::Deliver(_, batch)), Some(known)) => known.handle_batch(now, batch),
            (Some(Dispatch::Accept(new)), None) => self.connection = Some(new),
            (Some(Dispatch::Respond(datagram)), _) => _ = self.socket.send_to(&datagram, remote)?,
            _ => {}
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let (client_config, server_config) = common::configs()?;
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    let remote = socket.local_addr()?;
    let endpoint = Endpoint::new(&EndpointConfig::default(), Some(server_config));
    std::thread::spawn(|| Driver { socket, endpoint, connection: None }.run(greet));

    let socket = UdpSocket::bind("127.0.0.1:0")?;
    let route = Route { local: socket.local_addr()?, remote };
    let mut endpoint = Endpoint::new(&EndpointConfig::default(), None);
    let connection = Some(endpoint.connect(Instant::now(), client_config, route, "localhost")?);
    Driver { socket, endpoint, connection }.run(print_greeting)
}

fn greet(connection: &mut Connection, event: Event) -> Result<()> {
    if event == Event::Connected {
        let id = connection.open(Dir::Uni).ok_or("the client allows no stream")?;
        connection.send_stream(id).write(b"hello without a runtime")?;
        connection.send_stream(id).finish()?;
    }
    Ok(())
}

fn print_greeting(connection: &mut Connection, event: Event) -> Result<()> {
    let Event::Readable(id) = event else { return Ok(()) };
    while let Ok(read) = connection.recv_stream(id).read(usize::MAX) {
        match read {
            Some(bytes) => println!("{}", String::from_utf8_lossy(&bytes)),
            None => connection.close(Instant::now(), 0u32.into(), b""),
        }
    }
    Ok(())
}
