//! The native half of `fairweave.yarn.FairweaveScheduler`.
//!
//! Java sends a [batch](wire::Batch) of all that has happened, and gets back all that was decided. A
//! [`Bridge`] turns the one into calls of a [`fairweave::Scheduler`], and its events into the other.

mod bridge;
mod conf;
mod nodes;
mod queues;
mod recorder;
mod request;
mod wire;

use std::collections::BTreeMap;

use jni::EnvUnowned;
use jni::errors::ThrowRuntimeExAndDefault;
use jni::objects::{JByteArray, JClass};
use jni::sys::jlong;
use parking_lot::Mutex;

use bridge::Bridge;

/// By the handles that Java chose. Java makes one call at a time for each, and a bridge is out of the map during
/// that call. So one that panics is dropped, and is never used again in a state that is half changed.
static BRIDGES: Mutex<BTreeMap<jlong, Box<Bridge>>> = Mutex::new(BTreeMap::new());

fn open(handle: jlong, start: &[u8]) -> Vec<u8> {
    let opened = Bridge::open(serde_json::from_slice(start).expect("Java sends a start"));
    let outcome = opened.map(|(bridge, answer)| {
        BRIDGES.lock().insert(handle, Box::new(bridge));
        answer
    });
    serde_json::to_vec(&wire::Reply::default().with(outcome)).expect("a reply is JSON")
}

fn exchange(handle: jlong, batch: &[u8]) -> Vec<u8> {
    let bridge = BRIDGES.lock().remove(&handle);
    let mut bridge = bridge.expect("the scheduler is closed, or has failed before");
    let reply = bridge.exchange(serde_json::from_slice(batch).expect("Java sends a batch"));
    BRIDGES.lock().insert(handle, bridge);
    serde_json::to_vec(&reply).expect("a reply is JSON")
}

/// Runs one call. A panic becomes a Java exception with its message.
fn serve<'local>(
    mut env: EnvUnowned<'local>,
    input: &JByteArray<'local>,
    call: impl FnOnce(&[u8]) -> Vec<u8>,
) -> JByteArray<'local> {
    env.with_env(|env| {
        let output = call(&env.convert_byte_array(input)?);
        env.byte_array_from_slice(&output)
    })
    .resolve::<ThrowRuntimeExAndDefault>()
}

/// The methods of `fairweave.yarn.Native`.
#[expect(unsafe_code, reason = "the JVM finds these by their unmangled names")]
mod exports {
    use super::{BRIDGES, EnvUnowned, JByteArray, JClass, exchange, jlong, open, serve};

    #[unsafe(no_mangle)]
    extern "system" fn Java_fairweave_yarn_Native_open<'local>(
        env: EnvUnowned<'local>,
        _: JClass<'local>,
        handle: jlong,
        start: JByteArray<'local>,
    ) -> JByteArray<'local> {
        serve(env, &start, |start| open(handle, start))
    }

    #[unsafe(no_mangle)]
    extern "system" fn Java_fairweave_yarn_Native_exchange<'local>(
        env: EnvUnowned<'local>,
        _: JClass<'local>,
        handle: jlong,
        batch: JByteArray<'local>,
    ) -> JByteArray<'local> {
        serve(env, &batch, |batch| exchange(handle, batch))
    }

    #[unsafe(no_mangle)]
    extern "system" fn Java_fairweave_yarn_Native_close(
        _: EnvUnowned<'_>,
        _: JClass<'_>,
        handle: jlong,
    ) {
        let bridge = BRIDGES.lock().remove(&handle);
        drop(bridge);
    }
}
