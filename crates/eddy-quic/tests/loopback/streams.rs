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
    assert_eq!(send.finish(), Ok(()));
    assert_eq!(send.stopped().await, Ok(Some(7u32.into())));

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

#[tokio::test]
async fn a_request_can_be_ended_after_the_server_has_answered_and_dropped_it() {
    let (client, server) = connect(|_| {}).await;
    let (mut send, mut recv) = client.open_bi().await.unwrap();
    send.write_all(b"ping").await.unwrap();
    let (mut answer, mut request) = server.accept_bi().await.unwrap();
    request.read_exact(&mut [0; 4]).await.unwrap();
    drop(request);
    answer.finish_with(&mut ["pong".into()]).await.unwrap();
    assert_eq!(recv.read_to_end(1_000_000).await.unwrap(), b"pong");
    assert_eq!(send.stopped().await, Ok(Some(0u32.into())));
    tokio::io::AsyncWriteExt::shutdown(&mut send).await.unwrap();
    assert_eq!(send.finish_with(&mut []).await, Ok(()));
    assert_eq!(send.finish_with(&mut ["more".into()]).await, Err(WriteError::Stopped(0u32.into())));
}

#[tokio::test]
async fn stopped_waits_beside_a_write_and_outlives_the_stream() {
    let (client, server) = connect(|_| {}).await;
    let mut send = client.open_uni().await.unwrap();
    let stopping = async { server.accept_uni().await.unwrap().stop(7u32.into()) };
    let (stopped, ..) =
        tokio::join!(send.stopped(), send.write_chunk(content(5_000_000)), stopping);
    assert_eq!(stopped, Ok(Some(7u32.into())));

    let mut send = client.open_uni().await.unwrap();
    let delivered = send.stopped();
    send.set_priority(3);
    assert_eq!(send.priority(), Ok(3));
    send.finish().unwrap();
    drop(send);
    assert_eq!(delivered.await, Ok(None));

    let unfinished = client.open_uni().await.unwrap().stopped();
    assert_eq!(unfinished.await, Ok(Some(0u32.into())));

    let send = client.open_uni().await.unwrap();
    let lost = send.stopped();
    client.close(0u32.into(), b"");
    assert_eq!(lost.await, Err(ConnectionError::LocallyClosed));
}

#[tokio::test]
async fn a_reset_is_awaited_without_reading() {
    let (client, server) = connect(|_| {}).await;
    for code in [Some(VarInt::from(9u32)), None] {
        let mut send = client.open_uni().await.unwrap();
        send.write_all(b"unread").await.unwrap();
        let mut recv = server.accept_uni().await.unwrap();
        assert_eq!(cancel(recv.received_reset()).await, None);
        match code {
            Some(code) => send.reset(code),
            None => send.finish().unwrap(),
        }
        assert_eq!(recv.received_reset().await, Ok(code));
        assert_eq!(recv.read_to_end(9).await.err(), code.map(ReadError::Reset));
        assert_eq!(recv.received_reset().await, Ok(code));
    }
}

#[tokio::test]
async fn several_chunks_are_read_at_once() {
    let (client, server) = connect(|_| {}).await;
    let mut send = client.open_uni().await.unwrap();
    send.finish_with(&mut [content(600_000)]).await.unwrap();
    client.delivered().await.unwrap();
    let mut recv = server.accept_uni().await.unwrap();
    let (mut chunks, mut all) = ([const { Bytes::new() }; 2], Vec::new());
    while let Some(count) = recv.read_chunks(&mut chunks).await.unwrap() {
        all.extend(chunks[..count].concat());
        assert!(count == 2 || all.len() == 600_000);
    }
    assert!(all == content(600_000));
}

#[tokio::test]
async fn a_piece_beyond_all_memory_is_an_error_and_loses_nothing() {
    let (client, server) = connect(|_| {}).await;
    let mut send = client.open_uni().await.unwrap();
    send.write_all(b"some").await.unwrap();
    let mut recv = server.accept_uni().await.unwrap();
    for len in [usize::MAX / 4, usize::MAX / 2, usize::MAX] {
        assert_eq!(recv.read_contiguous(len).await, Err(ReadError::OutOfMemory(len)));
    }
    assert_eq!(recv.read_contiguous(4).await.unwrap(), "some");
}

#[tokio::test]
async fn the_streams_have_the_traits_of_futures_io() {
    use futures_util::io::{AsyncReadExt, AsyncWriteExt, copy_buf};

    let (client, server) = connect(|_| {}).await;
    let (mut send, mut recv) = client.open_bi().await.unwrap();
    AsyncWriteExt::write_all(&mut send, b"echo").await.unwrap();
    send.close().await.unwrap();
    let (mut answer, request) = server.accept_bi().await.unwrap();
    copy_buf(request, &mut answer).await.unwrap();
    answer.close().await.unwrap();
    let mut text = String::new();
    AsyncReadExt::read_to_string(&mut recv, &mut text).await.unwrap();
    assert_eq!(text, "echo");
}
