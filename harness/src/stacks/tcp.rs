//! The baseline: rustls over TCP, with blocking sockets.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use rustls::{ClientConnection, ServerConnection, StreamOwned};
use socket2::{Domain, Socket, Type};

use super::exchange::{Fetched, Service};
use crate::credentials::SERVER_NAME;
use crate::data::Sink;
use crate::setup::{LOOPBACK, PATIENCE, SOCKET_BUFFER, Setup};

pub fn serve(setup: &Setup, service: Service) -> Result<()> {
    let listener = socket()?;
    listener.bind(&LOOPBACK.into())?;
    listener.listen(1)?;
    (service.listening)(listener.local_addr()?.as_socket().context("not an IP address")?);
    let socket = TcpStream::from(listener.accept()?.0);
    let mut stream = StreamOwned::new(ServerConnection::new(setup.rustls_server()?)?, socket);
    // A whole chunk then goes out in one system call.
    stream.conn.set_buffer_limit(None);

    let mut request = Vec::new();
    stream.read_to_end(&mut request)?;
    for chunk in (service.reply)(request) {
        stream.write_all(&chunk)?;
    }
    stream.conn.send_close_notify();
    Ok(stream.flush()?)
}

pub fn fetch<S: Sink>(setup: &Setup, server: SocketAddr, requests: &[Bytes]) -> Result<Fetched<S>> {
    let [request] = requests else { bail!("TCP has only one stream") };
    let socket = socket()?;
    socket.connect(&server.into())?;
    let tls = ClientConnection::new(setup.rustls_client()?, SERVER_NAME.try_into()?)?;
    // rustls asks for a few kilobytes at a time, which would make system calls the bottleneck.
    let socket = Buffered(BufReader::with_capacity(1 << 17, socket.into()));
    let mut stream = StreamOwned::new(tls, socket);
    stream.write_all(request)?;
    stream.conn.send_close_notify();
    stream.flush()?;

    let mut reply = S::default();
    loop {
        let data = stream.fill_buf()?;
        let len = data.len();
        if len == 0 {
            reply.end();
            return Ok(Fetched { version: None, replies: vec![reply] });
        }
        reply.put(data);
        stream.consume(len);
    }
}

/// Accepted sockets inherit these options.
fn socket() -> Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_tcp_congestion(b"cubic").context("cannot set TCP's congestion control to cubic")?;
    socket.set_tcp_nodelay(true)?;
    socket.set_recv_buffer_size(SOCKET_BUFFER)?;
    socket.set_send_buffer_size(SOCKET_BUFFER)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    Ok(socket)
}

/// A socket whose reads are buffered.
struct Buffered(BufReader<TcpStream>);

impl Read for Buffered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Buffered {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
