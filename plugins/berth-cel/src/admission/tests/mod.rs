mod earlier_rules;
mod mutating;
mod validating;

use berth_sdk::Json;
use serde_json::json;

fn pod() -> Json {
    let limits = json!({"cpu": 2, "memory": "1536Mi", "example.com/part": 0.25});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "p", "labels": {"team": "å1"}, "creationTimestamp": null},
        "spec": {
            "priority": 3,
            "tolerations": [{"key": "a"}],
            "containers": [
                {"name": "a", "image": "x:latest", "resources": {"limits": limits}},
                {"name": "b", "image": "y:1", "ports": [{"containerPort": 80, "protocol": "TCP"}]},
            ],
        },
    })
}
