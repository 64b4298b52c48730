//! Look-ups on one thread while the machine list is loaded again and again.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use fairweave::federation::Registry;
use fairweave::{Config, ResolverHandle};

use crate::common::{Outcome, Size};

pub async fn reads_during_reloads(size: &Size) -> Outcome<String> {
    let list = tempfile::NamedTempFile::new()?;
    // Each version puts every node and rack in one sub-cluster, so a mixed answer would show.
    let write = |version: u64| -> Outcome {
        let mut text = String::new();
        (0..size.nodes).try_for_each(|n| writeln!(text, "n{n}, s{version}, r{}", n / 40))?;
        Ok(std::fs::write(list.path(), text)?)
    };
    write(0)?;
    let config = Config::builder().machine_list(list.path()).build()?;
    let federation = ResolverHandle::start(&config, &Registry::default())?;
    let (resolver, done) = (federation.resolver(), std::sync::Arc::new(AtomicBool::new(false)));
    let names: Vec<_> =
        (0..size.nodes).map(|n| (format!("n{n}"), format!("r{}", n / 40))).collect();

    let (start, stop) = (Instant::now(), done.clone());
    let reader = std::thread::spawn(move || {
        let (mut reads, mut version) = (0_u64, 0);
        for (node, rack) in names.iter().cycle().take_while(|_| !stop.load(Ordering::Relaxed)) {
            let table = resolver.snapshot();
            let (home, homes) =
                (table.sub_cluster_of_node(node).ok()?, table.sub_clusters_of_rack(rack).ok()?);
            (homes.iter().eq([home]) && table.version() >= version).then_some(())?;
            (reads, version) = (reads + 2, table.version());
        }
        Some(reads)
    });
    let mut reloads = 0;
    while start.elapsed() < size.time {
        reloads += 1;
        write(reloads)?;
        federation.reload().await?;
    }
    done.store(true, Ordering::Relaxed);
    let reads =
        reader.join().ok().flatten().ok_or("broken: a reader saw a mixed or older table")?;
    let seconds = start.elapsed().as_secs_f64();
    Ok(format!(
        "{:.0} look-ups a second beside {:.0} reloads a second",
        reads as f64 / seconds,
        reloads as f64 / seconds
    ))
}
