//! The shortest embedding: one node, one tenant, one grant.

use fairweave::{Ask, Config, Engine, Queue};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let config = Config::builder()
        .queue("paid", Queue::new().weight(3.0))
        .other_queues(Queue::new().max([("slots", 4)])) // made on first use, gone when idle
        .build()?;
    let engine = Engine::start(config)?;
    engine.add_node("worker-1", [("slots", 8)]).await?;

    let app = engine.submit("ann@example.com").await?; // any string is a tenant
    let grant = app.acquire(Ask::one([("slots", 1)])).await?;
    println!("run the job on {}", grant.node());
    Ok(()) // dropping the grant frees the slot
}
