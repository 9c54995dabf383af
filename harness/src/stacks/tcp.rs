//! The baseline: rustls over TCP, with blocking sockets.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use rustls::client::UnbufferedClientConnection;
use rustls::unbuffered::{ConnectionState as State, UnbufferedStatus};
use rustls::{ServerConnection, StreamOwned};
use socket2::{Domain, Socket, Type};

use super::exchange::{Fetched, Service};
use crate::credentials::SERVER_NAME;
use crate::data::Sink;
use crate::setup::{LOOPBACK, PATIENCE, Setup, set_buffers};

const READ_SIZE: usize = 256 << 10;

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
    let mut tls = UnbufferedClientConnection::new(setup.rustls_client()?, SERVER_NAME.try_into()?)?;
    let (mut socket, mut reply, mut request) =
        (TcpStream::from(socket), S::default(), Some(request));
    // rustls decrypts in this buffer. Its other interface would first copy each record to its own.
    let (mut incoming, mut unread) = (vec![0; READ_SIZE], 0..0);
    let mut outgoing = vec![0; 1 << 16];
    loop {
        let UnbufferedStatus { mut discard, state } =
            tls.process_tls_records(&mut incoming[unread.clone()]);
        let mut needs_more = false;
        match state? {
            State::ReadTraffic(mut records) => {
                while let Some(record) = records.next_record().transpose()? {
                    discard += record.discard;
                    reply.put(record.payload);
                }
            }
            State::EncodeTlsData(mut message) => {
                let len = message.encode(&mut outgoing)?;
                socket.write_all(&outgoing[..len])?;
            }
            State::TransmitTlsData(sent) => sent.done(),
            State::WriteTraffic(mut writer) => {
                if let Some(request) = request.take() {
                    let mut len = writer.encrypt(request, &mut outgoing)?;
                    len += writer.queue_close_notify(&mut outgoing[len..])?;
                    socket.write_all(&outgoing[..len])?;
                }
                needs_more = true;
            }
            State::PeerClosed | State::Closed => break,
            _ => needs_more = true,
        }
        unread.start += discard;
        if needs_more {
            incoming.copy_within(unread.clone(), 0);
            let len = socket.read(&mut incoming[unread.len()..])?;
            ensure!(len > 0, "the server left without closing");
            unread = 0..unread.len() + len;
        }
    }
    reply.end();
    Ok(Fetched { version: None, replies: vec![reply] })
}

/// Accepted sockets inherit these options.
fn socket() -> Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_tcp_congestion(b"cubic").context("cannot set TCP's congestion control to cubic")?;
    socket.set_tcp_nodelay(true)?;
    set_buffers(&socket)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    Ok(socket)
}
