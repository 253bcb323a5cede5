//! Two departments of three teams on two models of GPU, and their bill across two failovers.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_policy::now;

use super::hooked::*;

const GPU: &str = "nvidia.com/gpu";
/// Each model, with its price.
const MODELS: [(&str, f64); 2] = [("h100", 4.0), ("l4", 0.5)];
const FLAGS: &str = "--bill-interval=3s";

fn unit(name: &str, parent: Option<&str>, guaranteed: [u32; 2]) -> Value {
    let flavor = |((model, _), count): ((&str, f64), u32)| json!({"name": model, "nodeSelector": {"model": model}, "guaranteed": {GPU: count}});
    let flavors = Vec::from_iter(MODELS.into_iter().zip(guaranteed).map(flavor));
    let spec = json!({"parent": parent, "flavors": flavors});
    if parent.is_some() { tenant(name, spec) } else { own_kind("Tenant", name, spec) }
}

fn organisation() -> Vec<Value> {
    let mut all = vec![
        unit("research", None, [12, 6]).with("spec.flavors.0.limit", json!({GPU: 14})),
        unit("product", None, [4, 10]),
    ];
    for (department, teams, guaranteed) in [
        ("research", ["vision", "speech", "language"], [4, 2]),
        ("product", ["ads", "search", "maps"], [1, 3]),
    ] {
        all.extend(
            teams
                .into_iter()
                .flat_map(|team| [namespace(team), unit(team, Some(department), guaranteed)]),
        );
    }
    for (model, price) in MODELS {
        let spec = json!({"resource": GPU, "nodeSelector": {"model": model}, "price": price.to_string(), "shapes": [{"cards": 1, "cpu": 1, "memory": "1Gi"}]});
        all.push(own_kind("Accelerator", model, spec));
        all.extend((0..2).map(|at| {
            let amounts = json!({"cpu": 64, "memory": "64Gi", "pods": 110, GPU: 8});
            cluster_node(&format!("{model}-{at}"), 0)
                .with("metadata.labels.model", model)
                .with("status", json!({"capacity": amounts, "allocatable": amounts}))
        }));
    }
    all
}

struct Company {
    cluster: Cluster,
    /// By name, the node of each pod that has been removed, and when that was.
    ended: BTreeMap<String, (String, u64)>,
}

impl Company {
    /// The team's one user asks for pods of one GPU each.
    fn submit(&self, team: &str, model: &str, count: usize) {
        let pod = |at| {
            let selector = if model == "any" { json!({}) } else { json!({"model": model}) };
            berth_pod(&format!("{team}-{model}-{at}"), 1)
                .with("spec.containers.0.resources.limits", json!({GPU: 1}))
                .with("spec.nodeSelector", selector)
        };
        let line =
            format!("kubectl create -n {team} --as={team}-user --as-group=system:masters -f -");
        self.cluster.pipe(&line, berth_server::list(Vec::from_iter((0..count).map(pod)))).ok();
    }

    fn remove(&mut self, is_chosen: impl Fn(&Value) -> bool) {
        for pod in self.cluster.items("/api/v1/pods").iter().filter(|pod| is_chosen(pod)) {
            let [namespace, name] =
                ["namespace", "name"].map(|own| pod["metadata"][own].as_str().unwrap());
            self.cluster.delete(&format!("/api/v1/namespaces/{namespace}/pods/{name}"));
            let node = pod["spec"]["nodeName"].as_str();
            self.ended.extend(node.map(|node| (name.to_owned(), (node.to_owned(), now()))));
        }
    }

    /// Removes victims as a kubelet would, until each team holds so many GPUs of each model.
    #[track_caller]
    fn settles_at(&mut self, wanted: &str) {
        eventually(wanted, || {
            self.remove(|pod| pod["metadata"]["deletionTimestamp"].is_string());
            let mut held = BTreeMap::new();
            for pod in self.cluster.items("/api/v1/pods") {
                let Some(node) = pod["spec"]["nodeName"].as_str() else { continue };
                let team = pod["metadata"]["namespace"].as_str().unwrap();
                *held.entry(format!("{team}/{}", first_word(node))).or_insert(0) += 1;
            }
            Vec::from_iter(held.iter().map(|(who, count)| format!("{who}={count}"))).join(" ")
                == wanted
        });
    }

    /// By team and model, from the API server's log of bindings and this test's own deletions.
    fn gpu_hours(&self) -> BTreeMap<[String; 2], f64> {
        let mut hours = BTreeMap::new();
        for line in self.cluster.read("audit.log").lines() {
            let event: Value = serde_json::from_str(line).unwrap_or_default();
            if event["objectRef"]["subresource"] == "binding"
                && event["responseStatus"]["code"] == 201
            {
                let name = event["objectRef"]["name"].as_str().unwrap();
                let bound: jiff::Timestamp =
                    event["stageTimestamp"].as_str().unwrap().parse().unwrap();
                let (node, ended) = &self.ended[name];
                let payer = [first_word(name), first_word(node)].map(String::from);
                *hours.entry(payer).or_default() +=
                    (*ended as i64 - bound.as_millisecond()) as f64 / 3.6e6;
            }
        }
        hours
    }
}

fn first_word(name: &str) -> &str {
    name.split('-').next().unwrap()
}

#[test]
fn a_company_borrows_and_reclaims_by_level_and_its_bill_outlasts_two_failovers() {
    let Some(cluster) = Cluster::start_with("", false) else { return };
    cluster.apply(&organisation());
    let first = cluster.hooked(FLAGS);
    first.replica.wait_to_lead();
    let mut company = Company { cluster, ended: BTreeMap::new() };
    let records_users_at = |cluster: &Cluster, port: u16| {
        eventually("the webhook", || {
            let probe = cluster.try_pod(&plain_pod("probe").with("metadata.namespace", "maps"));
            cluster
                .get(&format!("{MUTATING}/berth"))
                .to_string()
                .contains(&format!(":{port}/record"))
                && probe.is_ok_and(|pod| {
                    pod["metadata"]["annotations"]["berth.dev/requester"] == "admin"
                })
        });
    };
    records_users_at(&company.cluster, first.port);

    // One team borrows from its siblings and the other department, up to its department's limit.
    company.submit("vision", "h100", 15);
    company.submit("ads", "l4", 15);
    company.settles_at("ads/l4=15 vision/h100=14");
    eventually("the reason", || {
        company
            .cluster
            .shell("berth get queue -A")
            .ok()
            .contains("Tenant research would pass its limit of nvidia.com/gpu on flavor h100")
    });
    let status =
        || company.cluster.get("/apis/berth.dev/v1/tenants/vision")["status"]["flavors"][0].clone();
    eventually("the status", || {
        let status = status();
        status["borrowed"][GPU] == "10" && status["borrowedFrom"] == json!({"research": {GPU: "8"}})
    });
    eventually("the tree", || {
        let tenants = company.cluster.items("/apis/berth.dev/v1/tenants");
        let pods = |field: &str| {
            Vec::from_iter(tenants.iter().filter_map(|own| own["status"][field]["pods"].as_str()))
        };
        pods("used") == ["15", "15", "14", "14"] && pods("waiting") == ["1", "1"]
    });
    insta::assert_snapshot!(company.cluster.shell("berth get tenants").ok());
    let limit = r#"berth_tenant_limit{tenant="research",flavor="h100",resource="nvidia.com/gpu"}"#;
    let pending = r#"berth_tenant_pending_pods{tenant="vision",flavor="h100"}"#;
    eventually("the metrics", || {
        [limit, pending].map(|own| first.replica.metric(own)) == [14.0, 1.0]
    });

    // A department's guarantee is taken back for one of its teams, beyond that team's own.
    company.submit("search", "h100", 4);
    company.settles_at("ads/l4=15 search/h100=4 vision/h100=12");
    // Its borrowed L4s do not keep a team from its H100, which only a sibling can give.
    company.submit("ads", "h100", 1);
    company.settles_at("ads/h100=1 ads/l4=15 search/h100=3 vision/h100=12");
    std::thread::sleep(Duration::from_secs(15));

    // A standby starts late, since on a busy machine it could take a short lease by itself.
    let second = company.cluster.hooked(FLAGS);
    // A pod ends while nobody leads.
    drop(first);
    company.remove(|pod| pod["metadata"]["name"] == "ads-l4-0");
    second.replica.wait_to_lead();
    // This one must see the next victims end, since their leader is killed before it bills them.
    let third = company.cluster.hooked(FLAGS);
    records_users_at(&company.cluster, second.port);
    company.submit("speech", "h100", 4);
    company.submit("language", "any", 2);
    company
        .settles_at("ads/h100=1 ads/l4=14 language/l4=2 search/h100=3 speech/h100=4 vision/h100=8");

    drop(second);
    company.remove(|pod| pod["metadata"]["name"] == "ads-l4-1");
    third.replica.wait_to_lead();
    records_users_at(&company.cluster, third.port);
    company.submit("maps", "l4", 3);
    company.settles_at(
        "ads/h100=1 ads/l4=11 language/l4=2 maps/l4=3 search/h100=3 speech/h100=4 vision/h100=8",
    );
    std::thread::sleep(Duration::from_secs(30));

    company.remove(|pod| pod["spec"]["nodeName"].is_null());
    company.remove(|_| true);
    let (end, mut bill) = (now(), Value::Null);
    eventually("the bill", || {
        bill = company.cluster.shell("berth usage --by tenant,user,flavor -o json").json();
        berth_objects::json::time(&bill["through"]) > end + 1000
    });
    company.cluster.shell("kubectl delete tenant ads").ok();
    let of_product = company.cluster.shell("berth usage --tenant product -o json").json();
    assert_eq!(column(&of_product["items"], "tenant"), json!(["ads", "maps", "search"]));
    let (lines, expected) = (bill["items"].as_array().unwrap(), company.gpu_hours());
    assert_eq!(lines.len(), expected.len(), "{bill}");
    for (line, ([team, model], hours)) in lines.iter().zip(&expected) {
        assert_eq!(
            [&line["tenant"], &line["user"], &line["flavor"]],
            [team, &format!("{team}-user"), model]
        );
        let billed = line["allocated_hours"][GPU].as_f64().unwrap();
        println!("{team} on {model}: {:+.3}%", 100.0 * (billed / hours - 1.0));
        assert!((billed / hours - 1.0).abs() <= 0.01, "{line} beside {hours}");
        let (_, price) = MODELS.iter().find(|(own, _)| own == model).unwrap();
        assert!((line["cost"].as_f64().unwrap() / (billed * price) - 1.0).abs() < 1e-6, "{line}");
    }
}
