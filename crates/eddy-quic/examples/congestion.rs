//! A congestion controller of your own: additive increase, multiplicative decrease.

mod common;

use std::sync::Arc;

use common::Result;
use eddy_quic::Endpoint;
use eddy_quic::congestion::{Acked, Congestion, Controller, ControllerFactory};

#[derive(Debug)]
struct Aimd {
    window: u64,
    datagram_size: u64,
}

impl Controller for Aimd {
    fn window(&self) -> u64 {
        self.window
    }

    /// One more datagram for each window that is acknowledged.
    fn on_ack(&mut self, acked: &Acked) {
        if !acked.app_limited {
            self.window += self.datagram_size * acked.bytes / self.window;
        }
    }

    fn on_congestion(&mut self, congestion: &Congestion) {
        if congestion.is_new_round {
            self.window = (self.window / 2).max(2 * self.datagram_size);
        }
    }

    fn on_datagram_size(&mut self, size: u64) {
        self.datagram_size = size;
    }
}

#[derive(Debug)]
struct AimdFactory;

impl ControllerFactory for AimdFactory {
    fn controller(&self, datagram_size: u64) -> Box<dyn Controller> {
        Box::new(Aimd { window: 10 * datagram_size, datagram_size })
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let (mut client_config, server_config) = common::configs()?;
    Arc::make_mut(&mut client_config.transport).congestion = Arc::new(AimdFactory);
    let server = Endpoint::server(server_config, "127.0.0.1:0".parse()?)?;
    let client = Endpoint::client("127.0.0.1:0".parse()?)?;
    let connecting = client.connect_with(client_config, server.local_addr()?, "localhost")?;
    let receiver = server.accept().await.ok_or("the endpoint is closed")?.await?;
    let sender = connecting.await?;

    let mut send = sender.open_uni().await?;
    send.write_chunk(vec![0; 500_000].into()).await?;
    send.finish()?;
    receiver.accept_uni().await?.read_to_end(500_000).await?;
    println!("the window has reached {} bytes", sender.paths()[0].window);
    Ok(())
}
