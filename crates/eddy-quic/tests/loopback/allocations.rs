//! A steady transfer allocates nothing for a packet, at either end.

use super::*;

const CHUNK: usize = 1 << 18;

async fn transfer(send: &mut SendStream, recv: &mut RecvStream, chunk: &Bytes, megabytes: usize) {
    let write = async {
        for _ in 0..4 * megabytes {
            send.write_chunk(chunk.clone()).await.unwrap();
        }
    };
    let read = async {
        let mut left = megabytes << 20;
        while left > 0 {
            left -= recv.read_chunk(left).await.unwrap().unwrap().len();
        }
    };
    tokio::join!(write, read);
}

/// Both endpoints run on the thread whose allocations are counted.
#[test]
fn a_steady_transfer_allocates_nothing_for_each_packet() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _context = runtime.enter();
    for version in [Version::Reverso, Version::V1] {
        // Small windows let every queue reach its full size during the warm-up.
        let (mut client, server) = configs(|it| it.stream_window = Window::fixed(1 << 19));
        (client.first_version, client.versions) = (version, vec![version]);
        let (ends, chunk) = (Ends::new((client, server)), content(CHUNK));
        let (sender, receiver) = runtime.block_on(ends.connect());
        let (mut send, mut recv) = runtime.block_on(async {
            let mut send = sender.open_uni().await.unwrap();
            send.write_all(b"!").await.unwrap();
            let mut recv = receiver.accept_uni().await.unwrap();
            recv.read_exact(&mut [0]).await.unwrap();
            transfer(&mut send, &mut recv, &chunk, 16).await;
            (send, recv)
        });

        let packets = || sender.stats().paths[0].packets.sent;
        let before = packets();
        let steady = || runtime.block_on(transfer(&mut send, &mut recv, &chunk, 32));
        let allocations = allocation_counter::measure(steady).count_total;
        let packets = packets() - before;
        println!("{version}: {allocations} allocations for {packets} packets");
        // A queue may still grow now and then. Even one allocation for each burst would be 450.
        assert!(packets > 20_000 && allocations < 50, "{allocations} for {packets} packets");
    }
}
