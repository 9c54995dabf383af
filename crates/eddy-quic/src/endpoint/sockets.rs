//! Adds, closes and replaces an endpoint's sockets.

use std::io;
use std::net::{SocketAddr, UdpSocket};

use super::Endpoint;
use crate::shard_state::SocketChange;
use crate::socket::{AsyncUdpSocket, Binding, Socket, canonical};
use crate::steering::{self, Ipv4, ReusePortSocket};

/// Its sockets.
impl Endpoint {
    /// Adds a socket, for [another path](crate::Connection::open_path) or to
    /// [migrate](crate::Connection::migrate) to, and returns its address.
    ///
    /// # Errors
    ///
    /// If the address cannot be bound.
    pub fn bind(&self, address: SocketAddr) -> io::Result<SocketAddr> {
        self.bind_all(address, Ipv4::IfFree, None)
    }

    /// Like [`bind`](Self::bind), but on Linux the socket uses only the named `interface`.
    /// Otherwise the routing table chooses one by the destination, whatever the source is.
    ///
    /// # Errors
    ///
    /// If the address cannot be bound, or Linux refuses the interface.
    pub fn bind_to_interface(
        &self,
        address: SocketAddr,
        interface: &str,
    ) -> io::Result<SocketAddr> {
        self.bind_all(address, Ipv4::IfFree, Some(interface))
    }

    /// Closes the socket on `address`, for example because its interface has gone. Paths that use
    /// it fall silent. Returns false if there is no such socket, or if it is the only one.
    pub fn unbind(&self, address: SocketAddr) -> bool {
        let (address, mut is_found) = (canonical(address), false);
        for shard in self.0.shards.iter() {
            let mut bindings = shard.environment.bindings.lock();
            let index = bindings.iter().position(|binding| binding.address == address);
            let Some(index) = index.filter(|_| bindings.len() > 1) else { continue };
            bindings.remove(index);
            drop(bindings);
            shard.wake_driver(|state| state.socket_changes.push(SocketChange::Close(address)));
            is_found = true;
        }
        is_found
    }

    /// Replaces all sockets with this one, and [migrates](crate::Connection::migrate) the client
    /// connections to it. An old socket is closed a few seconds after its last connection has moved
    /// or ended, so one that cannot migrate goes on. It takes no new clients meanwhile.
    ///
    /// # Errors
    ///
    /// If the socket is not bound or cannot be configured, or if the endpoint has several workers.
    pub fn rebind(&self, socket: UdpSocket) -> io::Result<()> {
        self.replace(|| self.register(steering::share(socket.into(), 1)?, None))
    }

    /// Like [`rebind`](Self::rebind), with a socket that the application implements.
    #[doc(alias("rebind_abstract"))]
    pub fn rebind_custom(&self, socket: impl AsyncUdpSocket) -> io::Result<()> {
        self.replace(|| Ok(vec![Socket::custom(Box::new(socket))]))
    }

    fn replace(&self, make: impl FnOnce() -> io::Result<Vec<Socket>>) -> io::Result<()> {
        if self.0.shards.len() > 1 {
            let reason = "an endpoint with several workers cannot rebind";
            return Err(io::Error::new(io::ErrorKind::Unsupported, reason));
        }
        let new = self.add(make()?);
        let mut old = std::mem::replace(&mut *self.bindings().lock(), vec![new.clone()]);
        old.retain(|binding| binding.address != new.address);
        let retired = old.into_iter().map(SocketChange::Retire);
        self.shard().wake_driver(|shard| shard.socket_changes.extend(retired));
        Ok(())
    }

    /// Gives each shard a socket on `address`.
    pub(crate) fn bind_all(
        &self,
        address: SocketAddr,
        ipv4: Ipv4,
        interface: Option<&str>,
    ) -> io::Result<SocketAddr> {
        let (address, steers) = (canonical(address), self.shard().options.kernel_steering);
        let id_len = steers.then(|| self.shard().lock().core.endpoint().id_len());
        let sockets = steering::bind(address, ipv4, self.0.shards.len(), id_len)
            .and_then(|members| self.register(members, interface))
            .map_err(|error| {
                io::Error::new(error.kind(), format!("cannot bind {address}: {error}"))
            })?;
        Ok(self.add(sockets).address)
    }

    /// Registers one socket with the runtime of each shard.
    pub(crate) fn register(
        &self,
        members: Vec<ReusePortSocket>,
        interface: Option<&str>,
    ) -> io::Result<Vec<Socket>> {
        let sockets = self.0.shards.iter().zip(members).map(|(shard, member)| {
            Socket::system(member, shard.options, interface, &*shard.environment.runtime)
        });
        sockets.collect()
    }

    /// Hands one socket to each shard.
    pub(crate) fn add(&self, sockets: Vec<Socket>) -> Binding {
        let binding = sockets[0].binding.clone();
        for (shard, socket) in self.0.shards.iter().zip(sockets) {
            shard.wake_driver(|state| {
                state.socket_changes.push(SocketChange::Add(Box::new(socket)))
            });
            shard.environment.bindings.lock().push(binding.clone());
        }
        binding
    }
}
