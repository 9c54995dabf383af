//! Reading and writing the fields of a real connection.

use std::sync::Arc;
use std::time::Duration;

use eddy_core::Version;
use eddy_core::congestion::Algorithm;
use eddy_plugin_bridge::abi::{Bytes, Space, Value};
use eddy_plugin_bridge::{ControlError, Plugin};
use eddy_sim::NodeId;
use eddy_sim::transfer::Download;

use crate::world::{CLIENT, MTU, World, ms, plugin};

/// Its controls take a field's encoding as the bytes of a float, and then the value to write.
fn accessor() -> Plugin {
    let (load, field) = ("(drop (call $get_inputs OUT))", "(i32.const 3) (i32.const 4)");
    let get = |kind| {
        format!(
            "{load} (drop (br_if 0 (i64.const 1) (i32.wrap_i64 (call $get_{kind} {field} OUT))))
                 (call $save_output OUT)"
        )
    };
    let set = |kind| format!("{load} (call $set_{kind} {field} (i32.const 7) (i32.const 30))");
    let bodies = [get("connection"), get("recovery"), set("connection"), set("recovery")];
    let names = ["plugin_control_1", "plugin_control_2", "plugin_control_3", "plugin_control_4"];
    plugin(&names.into_iter().zip(bodies.iter().map(String::as_str)).collect::<Vec<_>>())
}

const CONNECTION: u64 = 1;
const RECOVERY: u64 = 2;

fn encoded(field: &[u8]) -> Value {
    Value::F32(f32::from_le_bytes(std::array::from_fn(|i| field.get(i).copied().unwrap_or(0))))
}

fn get(world: &mut World, node: NodeId, kind: u64, field: &[u8]) -> Option<Value> {
    match world.control(node, kind, &[encoded(field)]) {
        Ok(outputs) => Some(outputs[0]),
        Err(ControlError::Code(1)) => None,
        Err(error) => panic!("{error}"),
    }
}

fn set(world: &mut World, node: NodeId, kind: u64, field: u8, value: impl Into<Value>) -> bool {
    world.control(node, kind + 2, &[encoded(&[field]), value.into()]).is_ok()
}

/// A server in the middle of a download, after Cubic has overflowed the queue.
fn busy() -> (World, NodeId) {
    let mut world = World::with(Version::V1, &[], &[accessor()]);
    Arc::make_mut(&mut world.server.transport).congestion = Arc::new(Algorithm::Cubic);
    world.connect(1 << 30);
    let server = world.accepted();
    let has_lost = |sim: &eddy_sim::Simulation| sim.connection(server).paths()[0].packets.lost > 0;
    world.sim.run_until(ms(60_000), has_lost).unwrap();
    (world, server)
}

#[test]
fn connection_and_space_fields_are_served() {
    let (mut world, server) = busy();
    let id = Bytes { tag: 0, readable: 8, writable: 0 };
    let exact: [(&[u8], Option<Value>); 20] = [
        (&[0], Some(true.into())),
        (&[2], Some(1u32.into())),
        (&[4, 0, 3, 0], Some(id.into())),
        (&[4, 1, 1], Some(0u64.into())),
        (&[4, 1, 4], None),
        (&[5, 0, 3], Some(false.into())),
        (&[5, 2, 3], Some(true.into())),
        (&[5, 2, 4], Some(true.into())),
        (&[5, 1, 0], Some(false.into())),
        (&[5, 1, 1], Some(false.into())),
        (&[6, 1, 0], Some(3u64.into())),
        (&[8], None),
        (&[9], Some(Space::Application.into())),
        (&[10], Some(true.into())),
        (&[11], Some(false.into())),
        (&[13], Some(true.into())),
        (&[15], Some(MTU.into())),
        (&[16], Some(Value::Usize(u32::MAX.into()))),
        (&[17, 1, 3, 0], Some(CLIENT.into())),
        (&[18], Some(8u64.into())),
    ];
    for (field, expected) in exact {
        assert_eq!(get(&mut world, server, CONNECTION, field), expected, "{field:?}");
    }
    let mut get = |field: &[u8]| get(&mut world, server, CONNECTION, field).unwrap();
    assert!(matches!((get(&[1]), get(&[3])), (Value::U64(_), Value::U64(1_000_000..))));
    assert!(matches!((get(&[5, 2, 2]), get(&[5, 2, 5])), (Value::U64(300..), Value::U64(10..))));
    assert!(matches!(get(&[7]), Value::Bytes(Bytes { readable: 1.., .. })));
    assert_eq!((get(&[12]), get(&[14])), (false.into(), true.into()));
}

#[test]
fn recovery_fields_are_served() {
    let (mut world, server) = busy();
    let path = world.sim.connection(server).paths().remove(0);
    let exact: [(&[u8], Option<Value>); 10] = [
        (&[1], Some(path.rtt.into())),
        (&[3], Some(path.min_rtt.into())),
        (&[5], Some(ms(25).into())),
        (&[7, 2], Some(0usize.into())),
        (&[10, 0], None),
        (&[11, 2, 5], None),
        (&[12], Some(MTU.into())),
        (&[13, 2], Some(0u64.into())),
        (&[14], Some(Value::Usize(path.in_flight))),
        (&[15], Some(Value::Usize(path.window))),
    ];
    for (field, expected) in exact {
        assert_eq!(get(&mut world, server, RECOVERY, field), expected, "{field:?}");
    }
    let mut get = |field: &[u8]| get(&mut world, server, RECOVERY, field).unwrap();
    assert_eq!(get(&[17]), Value::Usize(path.window));
    assert!(matches!(get(&[9, 2]), Value::U64(100..)));
    assert!(matches!((get(&[0]), get(&[2])), (Value::Duration(a), Value::Duration(b)) if a > b));
    let times = [&[4][..], &[16], &[8, 2], &[6]].map(|field| match get(field) {
        Value::Instant(time) => time,
        other => panic!("{other:?}"),
    });
    assert!(times[0] < times[1].min(times[2]) && times[1].max(times[2]) <= times[3], "{times:?}");
}

#[test]
fn a_window_can_be_set_under_every_controller_up_to_the_ceiling() {
    for &algorithm in Algorithm::ALL {
        let mut world = World::with(Version::V1, &[], &[accessor()]);
        Arc::make_mut(&mut world.server.transport).congestion = Arc::new(algorithm);
        let (client, server) = (world.connect(3_000_000), world.accepted());
        for (asked, expected) in [(0, 2400), (usize::MAX, 16 << 20), (500_000, 500_000)] {
            assert!(set(&mut world, server, RECOVERY, 15, asked));
            assert_eq!(world.sim.connection(server).paths()[0].window, expected, "{algorithm}");
        }
        assert!(set(&mut world, server, RECOVERY, 17, 0usize));
        world.finish(client);
    }
}

#[test]
fn absurd_round_trips_are_tamed_and_other_fields_are_read_only() {
    for time in [Duration::ZERO, Duration::MAX] {
        let mut world = World::with(Version::V1, &[], &[accessor()]);
        let (client, server) = (world.connect(1_000_000), world.accepted());
        world.sim.run_for(ms(100)).unwrap();
        assert!((0..4).all(|field| set(&mut world, server, RECOVERY, field, time)));
        let tamed = time.clamp(Duration::from_micros(1), ms(60_000));
        assert_eq!(world.sim.connection(server).rtt(), tamed);
        assert!(!set(&mut world, server, RECOVERY, 5, time));
        assert!(!set(&mut world, server, CONNECTION, 0, false));
        assert!(!set(&mut world, server, CONNECTION, 3, 5usize));
        world.finish(client);
    }
}

#[test]
fn the_send_limit_holds_a_download_back_until_it_is_raised() {
    let mut world = World::with(Version::V1, &[], &[accessor()]);
    let (client, server) = (world.connect(100_000), world.accepted());
    assert!(set(&mut world, server, CONNECTION, 3, 30_000u64));
    world.sim.run_for(ms(2000)).unwrap();
    assert_eq!(world.sim.application::<Download>(client).received(), 30_000);
    assert_eq!(get(&mut world, server, CONNECTION, &[12]), Some(true.into()));
    assert!(set(&mut world, server, CONNECTION, 3, u64::MAX));
    world.finish(client);
}
