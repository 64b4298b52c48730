//! Who may do what.

use serde_json::{Value, json};

use crate::{column, start};

#[tokio::test]
async fn only_health_and_the_page_answer_without_a_token() {
    let operator = start("").await;
    let nobody = operator.with("fw_wrong");
    let document = operator.get("/openapi.json").await;
    let mut lines: Vec<_> = ["/metrics", "/openapi.json", "/ws/v1/cluster/apps", "/other"]
        .map(|path| format!("GET {path}"))
        .into();
    for (path, methods) in document["paths"].as_object().unwrap() {
        let path = path.replace(['{', '}'], "");
        let methods = methods.as_object().unwrap().keys();
        lines.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
    }
    assert!(lines.len() > 20);
    for line in lines {
        assert_eq!(nobody.status(&line, json!({})).await, 401, "{line}");
    }
    for line in ["GET /health", "GET /", "GET /page.js"] {
        assert_eq!(nobody.send(line, "").await.0, 200, "{line}");
    }
}

#[tokio::test]
async fn nodes_and_users_act_only_for_themselves() {
    let operator = start("[root]\nadmin_acl = \"*\"\n[queues.q]\n[other_queues]").await;
    let (ann, bob) = (operator.user("ann").await, operator.user("bob").await);
    let node = operator.token("n", json!({"role": "node"})).await;
    node.node("n", 2).await;
    let app = ann.submit(json!({"key": "a", "queue": "q"})).await;
    let held = ann.ask(app, 1).await;
    let (size, files) = (json!({"resources": {}}), json!({"files": {"a.toml": ""}}));
    for (line, body) in [
        ("PUT /v1/nodes/m", size.clone()),
        ("POST /v1/nodes/m/heartbeat", json!({"running": []})),
        ("DELETE /v1/nodes/m", Value::Null),
        ("PATCH /v1/nodes/n", json!({"draining": true})),
        ("POST /v1/apps", json!({"key": "k", "user": "ann"})),
        ("POST /v1/apps", json!({"key": "k", "groups": ["admins"]})),
        ("GET /v1/apps/1", Value::Null),
        ("GET /v1/apps/1/containers", Value::Null),
        ("POST /v1/apps/1/finish", Value::Null),
        ("POST /v1/apps/1/kill", Value::Null),
        ("POST /v1/apps/1/move", json!({"queue": "root.other"})),
        ("GET /v1/config", Value::Null),
        ("PUT /v1/config", files.clone()),
        ("POST /v1/config/check", files),
        ("GET /v1/tokens", Value::Null),
        ("PUT /v1/tokens/x", json!({"role": "operator"})),
        ("DELETE /v1/tokens/ann", Value::Null),
    ] {
        assert_eq!(bob.status(line, body.clone()).await, 403, "{line}");
        assert_eq!(node.status(line, body).await, 403, "{line}");
    }
    assert_eq!(
        operator
            .token("twin", json!({"role": "user", "subject": "n"}))
            .await
            .status("PUT /v1/nodes/n", size)
            .await,
        403
    );
    assert_eq!(node.status("GET /v1/cluster", Value::Null).await, 403);
    assert_eq!(bob.allocate(json!({"app": app})).await["problem"]["error"], "forbidden");
    assert_eq!(bob.get("/v1/apps").await["apps"], json!([]));
    assert_eq!(bob.get("/ws/v1/cluster/apps").await["apps"]["app"], json!([]));
    let bobs = bob.submit(json!({"key": "b", "queue": "q"})).await;
    bob.allocate(json!({"app": bobs, "release": held})).await;
    assert_eq!(ann.get("/v1/apps/1").await["containers"], 1);
}

#[tokio::test]
async fn a_queue_that_is_made_for_a_user_is_theirs_alone() {
    let teams = "[queues.eng.queues.etl]\n[queues.lab.other_queues]\n[other_queues]";
    let others = ["ann", "root.ann", "invented", "root.default", "root.etl"];
    let allowed = ["", "default", "bob", "root.bob"];
    for (config, refused, taken) in [
        ("", &others[..], &allowed[..]),
        ("[other_queues]\nmax = { slots = 1 }", &others, &allowed),
        (teams, &others, &["bob", "etl", "eng.etl", "lab.any"]),
        ("[other_queues]\nsubmit_acl = \"*\"", &[], &others),
        ("[other_queues]\n[[placement.rules]]\nqueue = \"%specified\"", &[], &others),
    ] {
        let operator = start(config).await;
        let bob = operator.user("bob").await;
        operator.submit(json!({"key": "k", "queue": "ann"})).await;
        for (queues, status) in [(refused, 403), (taken, 200)] {
            for queue in queues {
                let app = json!({"key": format!("to {queue}"), "queue": queue});
                assert_eq!(bob.status("POST /v1/apps", app).await, status, "{config}: {queue}");
            }
        }
    }
}

#[tokio::test]
async fn acls_see_the_tokens_user_and_groups() {
    let config = r#"
        [queues.eng]
        submit_acl = { groups = ["eng"] }
        admin_acl = { users = ["lead"] }
        other_queues = {}
        [queues.ops]
        submit_acl = {}
    "#;
    let operator = start(config).await;
    let ann = operator.token("ann", json!({"role": "user", "groups": ["eng"]})).await;
    let (bob, lead) = (operator.user("bob").await, operator.user("lead").await);
    let app = json!({"key": "a", "queue": "root.eng.etl"});
    assert_eq!(bob.call("POST /v1/apps", app.clone()).await.1["reason"]["code"], "access-denied");
    let path = format!("/v1/apps/{}", ann.submit(app).await);
    let (moving, ops) = (format!("POST {path}/move"), json!({"queue": "root.ops"}));
    assert_eq!(ann.status(&moving, ops.clone()).await, 403);
    assert_eq!(lead.status(&moving, ops).await, 403);
    lead.ok(&moving, json!({"queue": "root.eng.web"})).await;
    assert_eq!(lead.status(&format!("POST {path}/finish"), Value::Null).await, 403);
    lead.ok(&format!("POST {path}/kill"), Value::Null).await;
    let seen = lead.get("/v1/apps").await;
    assert_eq!([&seen["apps"][0]["queue"], &seen["apps"][0]["end"]], ["root.eng.web", "killed"]);
}

#[tokio::test]
async fn a_replaced_or_revoked_token_stops_working() {
    let operator = start("").await;
    let (old, new) = (operator.user("ann").await, operator.user("ann").await);
    assert_eq!(old.status("GET /v1/whoami", Value::Null).await, 401);
    assert_eq!(new.get("/v1/whoami").await["subject"], "ann");
    operator.ok("DELETE /v1/tokens/ann", Value::Null).await;
    assert_eq!(new.status("GET /v1/whoami", Value::Null).await, 401);
    assert_eq!(operator.status("DELETE /v1/tokens/test", Value::Null).await, 409);
    assert_eq!(column(&operator.get("/v1/tokens").await["tokens"], "name"), ["test"]);
}

#[tokio::test]
async fn a_reader_sees_every_app_and_changes_nothing() {
    let operator = start("").await;
    let reader = operator.token("grafana", json!({"role": "reader"})).await;
    let job = json!({"command": ["true"], "resources": {"slots": 1}});
    let app = operator.user("grafana-user").await.submit(json!({"key": "a", "job": job})).await;
    for path in ["/metrics", "/v1/cluster", "/v1/nodes", "/v1/apps/1", "/ws/v1/cluster/scheduler"] {
        assert_eq!(reader.send(&format!("GET {path}"), "").await.0, 200, "{path}");
    }
    assert_eq!(column(&reader.get("/v1/apps").await["apps"], "app"), [app]);
    for (line, body) in [
        ("POST /v1/apps", json!({"key": "k"})),
        ("POST /v1/apps/1/kill", Value::Null),
        ("POST /v1/apps/1/finish", Value::Null),
        ("POST /v1/apps/1/move", json!({"queue": "root.other"})),
        ("GET /v1/apps/1/job", Value::Null),
        ("PUT /v1/nodes/grafana", json!({"resources": {}})),
        ("GET /v1/config", Value::Null),
        ("GET /v1/backup", Value::Null),
        ("GET /v1/tokens", Value::Null),
    ] {
        assert_eq!(reader.status(line, body).await, 403, "{line}");
    }
    assert_eq!(reader.allocate(json!({"app": app})).await["problem"]["error"], "forbidden");
}

#[tokio::test]
async fn a_reason_names_only_the_apps_of_its_own_user() {
    for (second_user, shown) in [("bob", "app-2"), ("ann", "secret-plan")] {
        let operator = start("").await;
        operator.node("n", 4).await;
        operator.ask(operator.submit(json!({"key": "first", "user": "cho"})).await, 2).await;
        let gang = json!({"id": 1, "total": 4, "gang": 4, "resources": {"slots": 1}});
        let app = operator.submit(json!({"key": "a", "user": "ann", "name": "secret-plan"})).await;
        operator.allocate(json!({"app": app, "asks": [gang]})).await;
        let user = operator.user(second_user).await;
        user.ask(user.submit(json!({"key": "b"})).await, 1).await;
        let view = user.get("/v1/apps/3").await;
        assert!(view["reason"]["text"].as_str().unwrap().contains(shown), "{view}");
        assert_eq!(view.to_string().contains("secret-plan"), second_user == "ann");
        assert_eq!(column(&user.get("/v1/cluster").await["users"], "user"), [second_user]);
    }
}

#[tokio::test]
async fn revoking_a_users_last_token_kills_their_apps_unless_told_otherwise() {
    let operator = start("").await;
    operator.token("laptop", json!({"role": "user", "subject": "ann"})).await;
    for user in ["ann", "bob"] {
        operator.user(user).await.submit(json!({"key": "k"})).await;
    }
    for (token, live) in [("ann", &[1, 2][..]), ("bob?keep_apps=true", &[1, 2]), ("laptop", &[2])] {
        operator.ok(&format!("DELETE /v1/tokens/{token}"), Value::Null).await;
        assert_eq!(column(&operator.get("/v1/apps?live=true").await["apps"], "app"), live);
    }
}

#[tokio::test]
async fn a_revocation_kills_even_if_its_caller_hangs_up() {
    let operator = start("").await;
    let app = operator.user("ann").await.submit(json!({"key": "k"})).await;
    tokio::select! {
        biased;
        _ = operator.send("DELETE /v1/tokens/ann", "") => panic!("it cannot be stored at once"),
        () = std::future::ready(()) => {}
    }
    let killed =
        async { while operator.get(&format!("/v1/apps/{app}")).await["end"] != "killed" {} };
    tokio::time::timeout(std::time::Duration::from_secs(60), killed).await.unwrap();
}
