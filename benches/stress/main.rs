//! Stress through the public handles. Each scenario checks the promises at its end.
//!
//!     cargo bench --bench stress -- [--SCENARIO...] [NODES QUEUES APPS SECONDS]

mod calls;
mod churning;
mod cluster;
#[path = "../common/mod.rs"]
mod common;
mod process;
mod resolver;
mod upsets;

use common::{Outcome, Size};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let size = Size::from_arguments()?;
    macro_rules! scenarios {
        ($($flag:literal => $scenario:path,)*) => {
            let flags = [$($flag),*];
            if let Some(odd) = size.flags.iter().find(|flag| !flags.contains(&flag.as_str())) {
                return Err(format!("{odd} is not one of {}", flags.join(" ")).into());
            }
            $(if size.flags.is_empty() || size.has($flag) {
                println!("{}: {}", &$flag[2..], $scenario(&size).await?);
            })*
        };
    }
    scenarios! {
        "--churn" => churning::plain,
        "--mixed" => churning::mixed,
        "--hdrf" => churning::hierarchical,
        "--time-to-grant" => churning::time_to_grant,
        "--blocked" => churning::beside_blocked_asks,
        "--reloads" => churning::during_reloads,
        "--short-apps" => calls::short_apps,
        "--acquire" => calls::acquire,
        "--latency" => calls::latency,
        "--preemption" => upsets::preemption_storm,
        "--node-loss" => upsets::node_loss,
        "--resolver" => resolver::reads_during_reloads,
        "--heartbeats" => calls::heartbeats,
        "--overload" => calls::overload,
    }
    Ok(())
}
