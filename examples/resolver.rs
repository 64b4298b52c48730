//! Looks up nodes and racks in a machine list: `cargo run --example resolver -- FILE NAME...`

use fairweave::federation::Registry;
use fairweave::{Config, ResolverHandle};

fn main() -> Result<(), String> {
    let mut arguments = std::env::args().skip(1);
    let list = arguments.next().ok_or("usage: resolver MACHINE_LIST NAME...")?;
    let config = Config::builder().machine_list(list).build().map_err(|e| e.to_string())?;
    let federation =
        ResolverHandle::start(&config, &Registry::default()).map_err(|e| e.to_string())?;
    federation.start_warnings().iter().for_each(|warning| eprintln!("{warning}"));

    // One snapshot, so that a reload could not come between two answers.
    let table = federation.resolver().snapshot();
    for name in arguments {
        match (table.sub_cluster_of_node(&name), table.sub_clusters_of_rack(&name)) {
            (Ok(sub_cluster), _) => println!("node {name:?} is in {sub_cluster:?}"),
            (_, Ok(sub_clusters)) => println!("rack {name:?} is in {sub_clusters:?}"),
            (Err(_), Err(_)) => println!("no node or rack is named {name:?}"),
        }
    }
    Ok(())
}
