use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use crate::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_streams_echo_at_once_across_threads() {
    let (client, server) = connect(|t| t.max_bidi_streams = 8).await;
    tokio::spawn(async move {
        while let Ok((mut send, mut recv)) = server.accept_bi().await {
            tokio::spawn(async move {
                tokio::io::copy(&mut recv, &mut send).await.unwrap();
                send.shutdown().await.unwrap();
            });
        }
    });
    let mut echoes = tokio::task::JoinSet::new();
    for (client, data) in (0..50).map(|i| (client.clone(), content(i * 9001))) {
        echoes.spawn(async move {
            let (mut send, mut recv) = client.open_bi().await.unwrap();
            send.write_all(&data).await.unwrap();
            send.finish().unwrap();
            recv.read_to_end(data.len()).await.unwrap() == data
        });
    }
    assert_eq!(echoes.join_all().await, [true; 50]);
}

#[tokio::test]
async fn a_large_transfer_is_not_copied() {
    let (client, server) = connect(|_| {}).await;
    tokio::spawn(async move {
        let mut send = server.open_uni().await.unwrap();
        send.write_chunk(content(20_000_000)).await.unwrap();
        send.finish().unwrap();
    });
    let (mut recv, mut expected) = (client.accept_uni().await.unwrap(), content(20_000_000));
    while let Some(chunk) = recv.read_chunk(usize::MAX).await.unwrap() {
        assert!(chunk == expected.split_to(chunk.len()));
    }
    assert_eq!((client.version(), expected.len()), (Version::Reverso, 0));
    assert!(client.stats().stream_bytes_copied < 200_000);
}

#[tokio::test]
async fn cancelled_reads_and_writes_lose_nothing() {
    let (client, server) = connect(|t| t.stream_window = Window::fixed(10_000)).await;
    let data = content(1_000_000);
    let mut chunks = [data.slice(..7), data.slice(7..)];
    let mut send = client.open_uni().await.unwrap();
    let writing = async {
        let mut cancellations = 0;
        while cancel(send.write_all_chunks(&mut chunks)).await.is_none() {
            cancellations += 1;
        }
        send.finish().unwrap();
        cancellations
    };
    let reading = async {
        let (mut recv, mut received) = (server.accept_uni().await.unwrap(), Vec::new());
        for (turn, len) in (0..4).cycle().zip((0..).map(|i| 1 + i * 7919 % 30_000)) {
            let piece = match turn {
                0 => cancel(recv.read_contiguous(len)).await.and_then(Result::ok),
                1 => cancel(recv.read_into(BytesMut::zeroed(len)))
                    .await
                    .map(|filled| filled.unwrap().freeze()),
                2 if len % 3 == 0 => {
                    cancel(recv.read_to_end(len)).await.and_then(Result::ok).map(Bytes::from)
                }
                2 => {
                    let shown = Bytes::copy_from_slice(recv.peek().await.unwrap());
                    cancel(recv.peek_at_least(len)).await;
                    recv.consume(shown.len());
                    Some(shown)
                }
                _ => match cancel(recv.read_chunk(len)).await {
                    Some(Ok(None)) => break,
                    piece => piece.and_then(Result::unwrap),
                },
            };
            received.extend(piece);
        }
        received.concat()
    };
    let (cancellations, received) = tokio::join!(writing, reading);
    assert!(cancellations > 0 && received == data);
}

#[tokio::test]
async fn a_length_prefixed_message_arrives_in_one_piece() {
    let (client, server) = connect(|t| t.stream_window = Window::fixed(10_000)).await;
    let message = content(500_000);
    let mut chunks =
        [Bytes::from_static(b"size 500000\n"), message.clone(), Bytes::from_static(b"end")];
    tokio::spawn(async move {
        let mut send = client.open_uni().await.unwrap();
        send.write_all_chunks(&mut chunks).await.unwrap();
        send.finish().unwrap();
    });
    let (mut recv, mut line) = (server.accept_uni().await.unwrap(), String::new());
    assert!(recv.peek_at_least(4).await.unwrap().starts_with(b"size"));
    recv.read_line(&mut line).await.unwrap();
    assert_eq!(line, "size 500000\n");
    assert!(recv.read_contiguous(500_000).await.unwrap() == message);
    assert_eq!(recv.read_exact(&mut [0; 4]).await, Err(ReadError::FinishedEarly(3)));
    assert_eq!(recv.read_to_end(2).await, Err(ReadError::TooLong(2)));
    assert_eq!(recv.read_to_end(3).await.unwrap(), b"end");
    assert_eq!(recv.read_chunk(1).await, Ok(None));
}

#[tokio::test]
async fn a_dropped_stream_never_looks_complete() {
    let (client, server) = connect(|_| {}).await;
    let mut send = client.open_uni().await.unwrap();
    send.write_all(b"the first half").await.unwrap();
    let mut recv = server.accept_uni().await.unwrap();
    drop(send);
    for _ in 0..2 {
        assert_eq!(recv.read_to_end(99).await, Err(ReadError::Reset(0u32.into())));
    }
}

#[tokio::test]
async fn the_writer_learns_of_a_stop_and_of_delivery() {
    let (client, server) = connect(|_| {}).await;
    let mut send = client.open_uni().await.unwrap();
    let stopping = async { server.accept_uni().await.unwrap().stop(7u32.into()) };
    let (written, ()) = tokio::join!(send.write_chunk(content(5_000_000)), stopping);
    assert_eq!(written, Err(WriteError::Stopped(7u32.into())));
    assert_eq!(send.stopped().await, Ok(Some(7u32.into())));
    assert_eq!(send.finish(), Err(WriteError::Stopped(7u32.into())));

    let mut send = client.open_uni().await.unwrap();
    send.finish().unwrap();
    assert_eq!(send.stopped().await, Ok(None));
    assert_eq!(send.write(b"late").await, Err(WriteError::ClosedStream));
}

#[tokio::test]
async fn a_stream_is_finished_with_its_last_chunks_and_then_delivered() {
    let (client, server) = connect(|t| t.stream_window = Window::fixed(10_000)).await;
    assert!(server.try_accept_bi().is_none());
    let ((mut send, _recv), data) = (client.open_bi().await.unwrap(), content(50_000));
    let mut chunks = [Bytes::new(), data.slice(..7), data.slice(7..)];
    let writing = async {
        send.finish_with(&mut chunks).await.unwrap();
        drop(send);
        tokio::select! {
            biased;
            result = client.delivered() => panic!("{result:?} before anything could be sent"),
            () = std::future::ready(()) => {}
        }
        client.delivered().await.unwrap();
    };
    let reading = async {
        let (_send, mut recv) = server.accept_bi().await.unwrap();
        assert!(recv.read_to_end(data.len()).await.unwrap() == data);
    };
    tokio::join!(writing, reading);
}
