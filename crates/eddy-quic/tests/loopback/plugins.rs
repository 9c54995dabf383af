//! Plugins on a running server.

#[path = "../../../eddy-plugin/tests/host/assembler.rs"]
mod assembler;

use eddy_quic::plugin::abi::Value;
use eddy_quic::plugin::{ControlError, Limits, Plugin, PluginSet, Plugins};

use crate::*;

fn set(plugins: impl IntoIterator<Item = Plugin>) -> PluginSet {
    PluginSet::new(plugins, Limits::default()).unwrap()
}

/// Both ends, and the server's plugins, of which there are none yet.
fn ends() -> (Ends, Arc<Plugins>) {
    let ((client, mut server), plugins) = (configs(|_| {}), Arc::new(Plugins::new(set([]))));
    Arc::make_mut(&mut server.transport).extension = Some(plugins.clone());
    (Ends::new((client, server)), plugins)
}

#[tokio::test]
async fn a_new_set_of_plugins_is_for_new_connections_and_takes_their_calls() {
    let (ends, plugins) = ends();
    let (_first, before) = ends.connect().await;
    plugins.replace(set([Plugin::load("probe-path").unwrap()]));
    let (_second, with) = ends.connect().await;
    plugins.replace(set([]));
    let (_third, after) = ends.connect().await;
    for server in [before, after] {
        assert_eq!(server.plugin_control(1, &[]), Err(ControlError::Undefined));
    }
    // A PATH_RESPONSE is sent once, so a probe may have to be repeated.
    for pause in (0..12).map(|round| std::time::Duration::from_millis(10 << round)) {
        assert_eq!(with.plugin_control(1, &[]), Ok(vec![]));
        tokio::time::sleep(pause).await;
        if let [Value::Duration(_)] = with.plugin_control(2, &[]).unwrap()[..] {
            return;
        }
    }
    panic!("the probe was never answered");
}

#[tokio::test]
async fn hostile_plugins_leave_the_server_serving_its_other_connections() {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("granted")).unwrap();
    let rearm = "(call $set_timer <00 00> (i64.const 0) (i64.const 0))";
    // Each goes wrong when stream data arrives, and ends with an error code if nothing else.
    let cases = [
        ("(loop (br 0)) (i64.const 0)", Some("ran out of instructions")),
        ("(loop (drop (memory.grow (i32.const 1))) (br 0)) (i64.const 0)", Some("bytes of memory")),
        ("(unreachable)", Some("trapped")),
        ("(i64.load (i32.const -8))", Some("out of bounds memory access")),
        ("(call $save_output (i32.const -8) (i32.const -8))", Some("returned -3")),
        ("(call $create_file <'../escaped>)", Some("returned -4")),
        (rearm, None),
    ];
    let (ends, plugins) = ends();
    let (bystander, served) = ends.connect().await;
    for (body, problem) in cases {
        let export = if problem.is_some() { "process_frame_8" } else { "pre_process_frame_8" };
        let wasm = assembler::assemble(&[(export, body), ("on_plugin_timeout_0", rearm)]);
        let mut plugin = Plugin::new("hostile", &wasm).unwrap();
        plugin.permissions.folder = Some(root.path().join("granted"));
        plugins.replace(set([plugin]));
        let (client, server) = ends.connect().await;
        match problem {
            None => transfer(&client, &server, 100_000).await,
            Some(problem) => {
                let mut stream = client.open_uni().await.unwrap();
                stream.write_chunk(content(10)).await.unwrap();
                let error = server.closed().await.to_string();
                assert!(
                    error.starts_with("plugin hostile: ") && error.contains(problem),
                    "{error}"
                );
            }
        }
        transfer(&served, &bystander, 300_000).await;
    }
    assert!(!root.path().join("escaped").exists());
}

#[tokio::test]
async fn a_clients_plugin_that_cannot_start_fails_the_connection_attempt() {
    let (mut ends, _) = ends();
    let plugin = Plugin::new("broken", &assembler::assemble(&[("init", "(i64.const -7)")]));
    let plugins = Arc::new(Plugins::new(set([plugin.unwrap()])));
    Arc::make_mut(&mut ends.config.transport).extension = Some(plugins);
    let error = ends.dial(ends.server.local_addr().unwrap()).await.unwrap_err();
    assert_eq!(error.to_string(), "plugin broken: init returned -7");
}
