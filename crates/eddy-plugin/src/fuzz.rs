//! The body of the fuzz target for what a plugin hands its host. It needs only `abi`.

#[cfg(test)]
#[path = "../../../fuzz/input.rs"]
mod input;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::abi::*;

/// The bytes as each type that the host decodes, and as the name of an export.
pub(crate) fn plugin(data: &[u8]) {
    for value in decode(data).into_iter().chain(decode::<Vec<Value>>(data).into_iter().flatten()) {
        if let Value::Quic(Quic::Frame(frame)) = value {
            assert!(frame.to_wire().is_none_or(|wire| wire.len() <= 1 << 16));
        }
    }
    decode::<ConnectionField>(data);
    decode::<RecoveryField>(data);
    decode::<Registration>(data);
    decode::<Timestamp>(data);

    if let Some((_, routine)) = Routine::from_export(&String::from_utf8_lossy(data)) {
        let reread = Routine::from_export(&routine.to_string());
        assert!(matches!(routine, Routine::Custom(_)) || reread == Some((Anchor::Define, routine)));
    }
}

/// What is decoded stays the same when it is encoded and decoded again.
fn decode<T: Serialize + DeserializeOwned>(data: &[u8]) -> Option<T> {
    let value = postcard::from_bytes(data).ok()?;
    let [mut first, mut second] = [(); 2].map(|()| vec![0; 2 * data.len()]);
    let encoded = postcard::to_slice(&value, &mut first).unwrap();
    let again: T = postcard::from_bytes(encoded).unwrap();
    assert_eq!(postcard::to_slice(&again, &mut second).unwrap(), encoded);
    Some(value)
}

#[test]
fn replay() {
    input::replay("plugin", plugin, 2000);
}
