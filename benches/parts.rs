//! The cost of single operations: share recomputation, placement and the resolver.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use fairweave::federation::Table;
use fairweave::{App, Ask, AskId, Config, EventKind, Queue, Scheduler, Time};

/// One queue turns active and idle again, and a master limit reads its share.
fn shares(criterion: &mut Criterion) {
    for queues in [10, 1000] {
        let config = Config::builder().other_queues(Queue::new().master_share(0.5));
        let mut scheduler = Scheduler::new(config.build().unwrap()).unwrap();
        scheduler.add_node("n", [("memory", 1 << 30), ("vcores", 1 << 20)]).unwrap();
        for number in 0..queues {
            scheduler.submit(format!("q{number}")).unwrap();
        }
        criterion.bench_function(&format!("shares/{queues}"), |bencher| {
            bencher.iter(|| {
                let app = scheduler.submit(App::tenant("new").master([("memory", 1)])).unwrap();
                scheduler.schedule(Time::ZERO);
                scheduler.finish(app).unwrap();
                scheduler.events().count()
            });
        });
    }
}

/// One container is granted and released on a cluster with room.
fn placement(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("placement");
    for (nodes, pack) in [(100, false), (100_000, false), (100_000, true)] {
        let mut scheduler = Scheduler::new(Config::builder().pack(pack).build().unwrap()).unwrap();
        for number in 0..nodes {
            scheduler.add_node(&format!("n{number}"), [("slots", 8)]).unwrap();
        }
        let app = scheduler.submit("ann").unwrap();
        group.bench_function(
            BenchmarkId::new(if pack { "pack" } else { "spread" }, nodes),
            |bencher| {
                bencher.iter(|| {
                    scheduler.set_outstanding(app, AskId(1), Ask::one([("slots", 1)])).unwrap();
                    scheduler.schedule(Time::ZERO);
                    let event = scheduler.events().next_back().map(|event| event.kind);
                    let Some(EventKind::Granted(container)) = event else {
                        panic!("no grant: {event:?}")
                    };
                    scheduler.release(container.id());
                });
            },
        );
    }
}

fn resolver(criterion: &mut Criterion) {
    let mut table = Table::builder();
    for number in 0..100_000 {
        let _ = table.insert(
            &format!("node-{number}"),
            &format!("s{}", number % 50),
            &format!("r{}", number / 40),
        );
    }
    let table = table.build();
    criterion.bench_function("resolver/node", |bencher| {
        bencher.iter(|| table.sub_cluster_of_node(black_box("Node-54321")).unwrap());
    });
    criterion.bench_function("resolver/rack", |bencher| {
        bencher.iter(|| table.sub_clusters_of_rack(black_box("r1234")).unwrap());
    });
}

criterion_group!(parts, shares, placement, resolver);
criterion_main!(parts);
