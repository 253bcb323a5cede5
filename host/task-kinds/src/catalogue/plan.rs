//! The ways in which the catalogue can complete a Task. Whatever the Task sets itself stands.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{Places, Pod};
use berth_objects::Decimal;
use berth_objects::json::{given, items, push};
use serde_json::{Value, json};

use super::accelerator::Shape;
use super::{Accelerator, Algorithm, Catalogue, Entries, Image, Stock};
use crate::Offer;
use crate::task::{
    BackendKind, DATASETS_ANNOTATION, Framework, Launch, Status, Task, tell, variable,
};

const VOLUME: &str = "berth-dataset";

#[derive(Clone, Debug)]
pub struct ShapePlan {
    /// `None` if the catalogue has none, or does not know the Task's own cards.
    pub accelerator: Option<String>,
    /// These two are for each rank.
    pub cards: u32,
    pub tops: Decimal,
    /// Of an hour of all ranks.
    pub price: Decimal,
    /// With its template and files complete.
    pub task: Task,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unplanned {
    /// The catalogue lacks an entry, which may be on its way.
    Missing(String),
    Impossible(String),
}

impl std::fmt::Display for Unplanned {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Missing(problem) | Self::Impossible(problem)) = self;
        f.write_str(problem)
    }
}

/// What the Task gets on one kind of card, whatever the shape.
struct Software<'a> {
    algorithm: Option<&'a Algorithm>,
    image: Option<&'a Image>,
}

/// Whether an entry suits, and then whether it says so.
fn suits<T: PartialEq>(entry: Option<T>, asked: Option<T>) -> Option<bool> {
    entry.map_or(Some(false), |own| (Some(own) == asked).then_some(true))
}

/// Of those that `suit`, the one that is most particular, and then the first by name.
fn best<T, const N: usize>(
    all: &BTreeMap<String, T>,
    suit: impl Fn(&str, &T) -> Option<[bool; N]>,
) -> Option<&T> {
    all.iter()
        .rev()
        .filter_map(|(name, own)| Some((suit(name, own)?, own)))
        .max_by_key(|(fit, _)| *fit)
        .map(|(_, entry)| entry)
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    Vec::from_iter(names.take(20).map(String::as_str)).join(", ")
}

impl Catalogue {
    /// Never empty, and with the cheapest first.
    pub fn plans(
        &self,
        task: &Task,
        backend_kind: &BackendKind,
    ) -> Result<Vec<ShapePlan>, Unplanned> {
        let (spec, tops) = (&task.spec, task.spec.tops.unwrap_or_default());
        if !spec.uses_catalogue() {
            return Ok(vec![self.plan(
                task,
                backend_kind,
                None,
                Shape::default(),
                &Software { algorithm: None, image: None },
            )]);
        }
        if let Some(name) = spec.dataset.as_ref().filter(|_| self.dataset_of(task).is_none()) {
            let known = self.entries_for(task).flat_map(|entries| entries.datasets.keys());
            return Err(self.missing(format!("no dataset {name}; it has [{}]", listed(known))));
        }
        let own_cards = task.distinct_pods().map(|(pod, _)| pod).find(has_cards);
        let named = spec
            .accelerator
            .as_deref()
            .or_else(|| Some(self.cards_of(own_cards.as_ref()?).first()?.0));
        let is_wanted =
            |name: &str| named.map_or(own_cards.is_none(), |own| own.eq_ignore_ascii_case(name));
        let mut kinds =
            Vec::from_iter(self.accelerators.iter().filter(|(name, _)| is_wanted(name)).map(Some));
        match named {
            _ if !kinds.is_empty() => {}
            Some(name) => {
                return Err(self.missing(format!(
                    "no accelerator {name}; it has [{}]",
                    listed(self.accelerators.keys())
                )));
            }
            None if own_cards.is_none() && tops > Decimal::ZERO => {
                return Err(self.missing("no accelerators".into()));
            }
            None => kinds.push(None),
        }
        for (pod, (name, own)) in own_cards.iter().zip(kinds.iter().flatten()) {
            if self.cards_of(pod).iter().all(|(_, asked, _)| asked.resource != own.resource) {
                return Err(Unplanned::Impossible(format!(
                    "its own cards are not those of {name}, whose resource is {}",
                    own.resource.as_deref().unwrap_or("none")
                )));
            }
        }
        let (mut plans, mut lacking) = (Vec::new(), None);
        for kind in kinds {
            match (
                self.software(task, kind.map(|(name, _)| &**name)),
                kind.filter(|_| own_cards.is_none()),
            ) {
                (Err(problem), _) => lacking = Some(problem),
                (Ok(software), None) => {
                    plans.push(self.plan(task, backend_kind, kind, Shape::default(), &software))
                }
                (Ok(software), Some((_, own))) => plans.extend(
                    own.shapes
                        .iter()
                        .map(|shape| self.plan(task, backend_kind, kind, *shape, &software)),
                ),
            }
        }
        plans.sort_by_key(|plan| (plan.price, plan.tops));
        let Some(largest) = plans.iter().rev().max_by_key(|plan| plan.tops) else {
            return Err(self.missing(lacking.unwrap_or_default()));
        };
        if own_cards.is_some() && largest.accelerator.is_some() && largest.tops < tops {
            return Err(Unplanned::Impossible(format!(
                "it asks for {tops} TOPS, and its own cards give {}; leave out one or the other",
                largest.tops
            )));
        } else if own_cards.is_none() && largest.tops < tops {
            let usable = if lacking.is_some() { " that has its image and algorithm" } else { "" };
            return Err(Unplanned::Impossible(format!(
                "no shape gives {tops} TOPS; the largest{usable} is {}, with {} TOPS",
                largest.name(),
                largest.tops
            )));
        }
        plans.retain(|plan| own_cards.is_some() || plan.tops >= tops);
        plans[0]
            .task
            .check()
            .map_err(|error| Unplanned::Impossible(error.under("spec").to_string()))?;
        Ok(plans)
    }

    fn missing(&self, what: String) -> Unplanned {
        let cause = self.problems.first().map_or(String::new(), |problem| format!(" ({problem})"));
        Unplanned::Missing(format!("the catalogue has {what}{cause}"))
    }

    fn software(&self, task: &Task, card: Option<&str>) -> Result<Software<'_>, String> {
        let (spec, container) = (&task.spec, &task.spec.template["spec"]["containers"][0]);
        let lacks = |what: &str, name: Option<&String>, known: BTreeSet<&String>| {
            if let Some(name) = name.filter(|name| !known.contains(name)) {
                return format!("no {what} {name}; it has [{}]", listed(known.into_iter()));
            }
            let advice = spec.framework.map_or("; set the Task's framework", |_| "");
            let framework =
                spec.framework.map_or("no framework".into(), |own: Framework| format!("{own:?}"));
            let dataset = spec
                .dataset
                .as_ref()
                .filter(|_| what == "algorithm")
                .map_or(String::new(), |name| format!(" and dataset {name}"));
            let card = card
                .filter(|_| spec.accelerator.is_some())
                .map_or(String::new(), |name| format!(" on {name}"));
            format!(
                "no {what}{} for a Task with {framework}{dataset}{card}{advice}",
                name.map_or(String::new(), |name| format!(" {name}"))
            )
        };
        let usual = self
            .dataset_of(task)
            .and_then(|dataset| dataset.algorithm.as_ref())
            .filter(|_| !task.has_command());
        let algorithm = spec.algorithm.as_ref().or(usual).map(|wanted| {
            let owner = self
                .entries_for(task)
                .find(|entries| entries.algorithm_names().any(|name| name == wanted));
            let found = best(&owner.unwrap_or(&self.shared).algorithms, |name, own| {
                (own.name.as_deref().unwrap_or(name) == wanted).then_some(())?;
                Some([
                    suits(own.accelerator.as_deref(), card)?,
                    suits(own.dataset.as_ref(), spec.dataset.as_ref())?,
                    suits(own.framework, spec.framework)?,
                ])
            });
            let known = self.entries_for(task).flat_map(Entries::algorithm_names);
            found.ok_or_else(|| lacks("algorithm", Some(wanted), known.collect()))
        });
        let algorithm = algorithm.transpose()?;
        let wanted = spec.image.as_ref().or(algorithm.and_then(|own| own.image.as_ref()));
        let image = best(&self.images, |name, own| {
            wanted
                .is_none_or(|wanted| own.name.as_deref().unwrap_or(name) == wanted)
                .then_some(())?;
            Some([suits(own.accelerator.as_deref(), card)?, suits(own.framework, spec.framework)?])
        });
        // Local mode needs no images.
        let needs_one =
            given(&container["image"]).is_none() && (wanted.is_some() || !self.images.is_empty());
        let known = self.images.iter().map(|(name, own)| own.name.as_ref().unwrap_or(name));
        match image {
            None if needs_one => Err(lacks("image", wanted, known.collect())),
            image => Ok(Software { algorithm, image: image.filter(|_| needs_one) }),
        }
    }

    fn plan(
        &self,
        task: &Task,
        backend_kind: &BackendKind,
        kind: Option<(&String, &Accelerator)>,
        shape: Shape,
        software: &Software,
    ) -> ShapePlan {
        let mut planned = task.clone();
        // Cards of its own bind it to no kind that it has not named.
        let is_bound = task.spec.accelerator.is_some() || !has_cards(&worker(task));
        kind.iter().filter(|_| is_bound).for_each(|(_, own)| {
            take_shape(&mut planned.spec.template["spec"], own.pod(shape)["spec"].take())
        });
        self.mount_dataset(&mut planned, backend_kind);
        take_software(&mut planned, backend_kind, software);
        let cards = self
            .cards_of(&worker(&planned))
            .first()
            .map(|(name, _, milli)| (*name, milli.div_ceil(1000) as u32));
        let accelerator =
            kind.map(|(name, _)| name.as_str()).or(cards.map(|(name, _)| name)).map(String::from);
        let cards = cards.map_or(shape.cards, |(_, count)| count);
        ShapePlan {
            cards,
            tops: kind.map_or(Decimal::ZERO, |(_, own)| own.tops.scaled(cards.max(1).into(), 1)),
            price: self.price(&planned, accelerator.as_deref()),
            accelerator,
            task: planned,
        }
    }

    fn mount_dataset(&self, task: &mut Task, backend_kind: &BackendKind) {
        let Some((dataset, name)) = self.dataset_of(task).zip(task.spec.dataset.as_ref()) else {
            return;
        };
        let template = &mut task.spec.template;
        let listed = &mut template["metadata"]["annotations"][DATASETS_ANNOTATION];
        *listed = given(listed).unwrap_or(name.clone()).into();
        let (pod, mut volume) = (&mut template["spec"], json!(dataset.volume));
        let mut path = dataset.mount_path.clone();
        if items(&pod["containers"][0]["volumeMounts"]).all(|each| each["mountPath"] != path) {
            push(
                &mut pod["containers"][0]["volumeMounts"],
                json!({"name": VOLUME, "mountPath": path, "readOnly": true}),
            );
            // A process sees the machine's own paths.
            path = given(&volume["hostPath"]["path"])
                .filter(|_| matches!(backend_kind, BackendKind::Machine { .. }))
                .unwrap_or(path);
            volume["name"] = VOLUME.into();
            push(&mut pod["volumes"], volume);
        }
        let variables = [variable("BERTH_DATASET", name), variable("BERTH_DATASET_PATH", path)];
        tell(&mut pod["containers"][0], variables);
    }
}

/// Or its only rank.
fn worker(task: &Task) -> Pod {
    task.distinct_pods().next_back().map(|(pod, _)| pod).unwrap_or_default()
}

fn has_cards(pod: &Pod) -> bool {
    pod.gpus.count > 0
        || pod.requests.other().any(|(name, _)| name.contains('/') && !name.starts_with("rdma/"))
}

fn take_shape(pod: &mut Value, shape: Value) {
    let fields = |json: &Value| json.as_object().cloned().unwrap_or_default();
    for (key, value) in fields(&shape["nodeSelector"]) {
        if pod["nodeSelector"][&key].is_null() {
            pod["nodeSelector"][key] = value;
        }
    }
    items(&shape["tolerations"]).for_each(|each| push(&mut pod["tolerations"], each.clone()));
    let own = pod["containers"][0]["resources"].clone();
    for part in ["requests", "limits"] {
        for (name, amount) in fields(&shape["containers"][0]["resources"][part]) {
            if name.contains('/')
                || (own["requests"][&name].is_null() && own["limits"][&name].is_null())
            {
                pod["containers"][0]["resources"][part][name] = amount;
            }
        }
    }
}

fn take_software(
    task: &mut Task,
    backend_kind: &BackendKind,
    Software { algorithm, image }: &Software,
) {
    for (path, text) in algorithm.iter().flat_map(|own| &own.files) {
        task.spec.files.entry(path.clone()).or_insert_with(|| text.clone());
    }
    let algorithm = algorithm.filter(|_| !task.has_command());
    let folder =
        Launch { task, status: &Status::default(), backend_kind, manager: None }.files_path();
    let container = &mut task.spec.template["spec"]["containers"][0];
    for own in image.iter() {
        container["image"] = own.image.as_str().into();
    }
    if let Some(Algorithm { command, parameters, files, .. }) = algorithm {
        if !command.is_empty() {
            container["command"] = json!(command);
        }
        if !files.is_empty() && given(&container["workingDir"]).is_none() {
            container["workingDir"] = folder.into();
        }
        task.spec.parameters =
            parameters.clone().into_iter().chain(task.spec.parameters.clone()).collect();
    }
    task.take_parameters();
}

impl ShapePlan {
    pub fn name(&self) -> String {
        match (&self.accelerator, self.cards) {
            (name, 0) => name.clone().unwrap_or("its own".into()),
            (name, cards) => format!("{cards} x {}", name.as_deref().unwrap_or_default()),
        }
    }

    pub fn pod(&self) -> Pod {
        worker(&self.task)
    }

    /// Where only the stock is known, and so many cards of it are `promised`.
    pub fn room_in(&self, stock: Option<&Stock>, promised: u32) -> Option<Places> {
        let Some(stock) = stock else { return has_cards(&self.pod()).then(Places::default) };
        let by_cards = stock
            .free_cards
            .saturating_sub(promised)
            .checked_div(self.cards)
            .map(|now| Places { now, capacity: stock.cards / self.cards });
        let limits = stock.shapes.get(&self.cards.to_string()).copied().into_iter().chain(by_cards);
        limits.reduce(|a, b| Places { now: a.now.min(b.now), capacity: a.capacity.min(b.capacity) })
    }

    pub fn offer(&self, room: Option<Places>) -> Offer {
        let figures = [
            ("cards", self.cards.into()),
            ("price", self.price.nearest_float()),
            ("tops", self.tops.nearest_float()),
        ];
        Offer {
            name: self.name(),
            labels: self
                .accelerator
                .iter()
                .map(|name| ("accelerator".into(), name.clone()))
                .collect(),
            figures: figures
                .into_iter()
                .chain(room.map(|own| ("capacity", own.capacity.into())))
                .collect(),
            requests: self.pod().requests,
            room_for: room.map(|own| own.now),
        }
    }
}
