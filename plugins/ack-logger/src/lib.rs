//! Logs each ACK frame that arrives: to a file if the host grants one, and otherwise by printing.

use std::cell::RefCell;
use std::io::Write;

use kit::{Code, Env, routines};
use pluginop_wasm::fd::FileDescriptor;
use pluginop_wasm::quic::{ConnectionField, Frame, KPacketNumberSpace};

thread_local! {
    static FILE: RefCell<Option<FileDescriptor>> = const { RefCell::new(None) };
}

routines! {
    fn init(env) {
        let is_server: bool = env.get_connection(ConnectionField::IsServer)?;
        let (role, now) = (if is_server { "server" } else { "client" }, env.get_unix_instant()?);
        let name = format!("acks-{role}-{}.{:09}.log", now.secs(), now.subsec_nanos());
        FILE.set(FileDescriptor::create(&name).ok());
        env.enable();
        Ok(())
    }

    fn after_process_frame_2(env) {
        let Frame::ACK(ack) = env.get_input(0)? else { return Err(Code::INVALID) };
        let (path, time) = (env.get_input::<usize>(2)?, env.packet_time()?);
        let space = match env.get_input(3)? {
            KPacketNumberSpace::Initial => "initial",
            KPacketNumberSpace::Handshake => "handshake",
            KPacketNumberSpace::ApplicationData => "application",
        };
        let line = format!(
            "{}.{:06} path={path} space={space} largest={} delay={} first_range={} ranges={}\n",
            time.secs(),
            time.subsec_nanos() / 1000,
            ack.largest_acknowledged,
            ack.ack_delay,
            ack.first_ack_range,
            ack.ack_range_count + 1,
        );
        FILE.with_borrow_mut(|file| match file {
            // A log that has reached the host's limit ends there.
            Some(file) => _ = file.write_all(line.as_bytes()),
            None => env.print(line.trim_end()),
        });
        Ok(())
    }
}
