//! `MemberCluster`, what a cluster has to offer, and the `LogRequest` by which logs are read through berth.

use std::collections::BTreeMap;

use berth_objects::json::text;
use berth_objects::{API_VERSION, Decimal, FieldError, Kind, check_name, decode, schema};
use berth_policy_kinds::Tenant;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::catalogue::{Accelerator, Stock};

/// As a Task's `cluster`.
pub const ANY: &str = "any";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Member {
    /// The name of a Secret in berth's namespace, whose key `kubeconfig` gives access to the member
    /// cluster.
    pub kubeconfig_secret: String,
    /// The namespaces whose Tasks may be sent to the member cluster; all by default.
    namespaces: Option<Vec<String>>,
}

impl Member {
    pub fn parse(object: &Value) -> Result<Self, FieldError> {
        let own: Self = decode(&object["spec"]).map_err(|error| error.under("spec"))?;
        if object["metadata"]["name"] == ANY {
            return Err(FieldError::new(
                "metadata.name",
                format!("{ANY} stands for all members; give another name"),
            ));
        }
        check_name("spec.kubeconfigSecret", &own.kubeconfig_secret).map(|()| own)
    }

    pub fn takes(&self, namespace: &str) -> bool {
        self.namespaces.as_ref().is_none_or(|all| all.iter().any(|each| each == namespace))
    }
}

/// One cluster's capacity and credit. It is a member's `status`, and a public interface.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Overview {
    /// Whether the member cluster answers.
    pub reachable: bool,
    /// Why the member cluster is not reachable. The other fields are then as they were last seen.
    pub message: String,
    /// The price, cards and free cards of each of the member cluster's Accelerators, by name.
    #[schemars(with = "schema::AnyObject")]
    pub accelerators: BTreeMap<String, Supply>,
    /// The names of the member cluster's Datasets.
    pub datasets: Vec<String>,
    /// Each tenant's credit, spending and balance in the member cluster, by the tenant's name.
    #[schemars(with = "schema::AnyObject")]
    pub credits: BTreeMap<String, Credit>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Supply {
    pub price: Decimal,
    #[serde(flatten)]
    pub stock: Stock,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Credit {
    pub namespaces: Vec<String>,
    pub credit: Decimal,
    pub spent: Decimal,
    pub balance: Decimal,
}

impl Overview {
    pub fn read<E>(mut list: impl FnMut(Kind) -> Result<Vec<Value>, E>) -> Result<Self, E> {
        let name = |object: &Value| text(&object["metadata"]["name"]);
        let supply = |object: &Value| {
            let stock = decode(&object["status"]).unwrap_or_default();
            Some((name(object), Supply { price: Accelerator::parse(object).ok()?.price, stock }))
        };
        let ledgers = list(Kind::CreditLedger)?;
        let credit = |object: &Value| {
            let Tenant { name: tenant, namespaces, credit, .. } = Tenant::read(object).ok()?;
            let ledger = ledgers.iter().find(|each| name(each) == tenant);
            let spent =
                ledger.and_then(|own| decode(&own["status"]["spent"]).ok()).unwrap_or_default();
            Some((tenant, Credit { namespaces, credit: credit?, spent, balance: credit? - spent }))
        };
        Ok(Self {
            reachable: true,
            message: String::new(),
            accelerators: list(Kind::Accelerator)?.iter().filter_map(supply).collect(),
            datasets: list(Kind::Dataset)?.iter().map(name).collect(),
            credits: list(Kind::Tenant)?.iter().filter_map(credit).collect(),
        })
    }
}

/// A `LogRequest`'s spec.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["task"]))]
pub struct LogQuestion {
    /// The name of the Task whose logs are asked for.
    pub task: String,
    /// The time of the last line that has already been read, by the pod's uid.
    #[schemars(with = "BTreeMap<String, String>")]
    pub after: BTreeMap<String, jiff::Timestamp>,
    /// Asks for the logs that berth has kept, in place of those of pods in a member cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<KeptQuestion>,
}

impl LogQuestion {
    pub fn request(&self, namespace: &str) -> Value {
        let metadata = json!({"generateName": "log-", "namespace": namespace});
        json!({"apiVersion": API_VERSION, "kind": Kind::LogRequest.name(), "metadata": metadata, "spec": self})
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct KeptQuestion {
    /// The name of the Task's TaskRecord.
    pub job: String,
    /// The log to read, and from where. Without it, the answer lists the logs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<LogPart>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct LogPart {
    /// The attempt whose log to read, counted from 1.
    pub attempt: u32,
    /// The rank whose log to read, counted from 0.
    pub rank: u32,
    /// Where in the log to begin, in bytes.
    pub offset: u64,
}

/// Its status.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LogAnswer {
    /// By rank.
    pub lines: Vec<RankLines>,
    pub after: BTreeMap<String, jiff::Timestamp>,
    pub has_more: bool,
    pub problem: String,
    /// The list of kept logs. It is absent if this berth keeps none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<Value>,
    /// A part of a kept log, in Base64.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub data: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct RankLines {
    pub rank: u32,
    pub text: String,
}
