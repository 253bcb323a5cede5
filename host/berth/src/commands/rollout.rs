//! `berth rollout`, `policy`, `pause` and `unpause`. Each order is an `Override`, and no spec is touched.

use anyhow::{Context, Result, bail};
use berth_objects::json::given;
use berth_objects::{DEFAULT_NAMESPACE, Kind, Metadata, Time};
use berth_policy::rollout::{CannotUndo, check_promotion, release_to_restore};
use berth_policy::{PolicyStatus, now};
use berth_policy_kinds::{Action, Override, Overrides, Policy, Release, Substitute};
use berth_server::{ClientError, ObjectName, Remote};
use serde_json::{Value, json};

use crate::cli::{Order, Pause, PolicyName, Rollout, Switch};
use crate::{output, render};

pub struct Operator {
    pub client: Box<dyn Remote>,
    pub system_namespace: String,
    /// If one was named.
    pub namespace: Option<String>,
}

struct Found {
    name: ObjectName,
    object: Value,
    written: Policy,
}

impl Operator {
    pub fn overrides(&self, namespace: Option<&str>) -> Result<Overrides> {
        let mut overrides = Overrides::new(&self.system_namespace);
        for object in self.client.list(Kind::Override, namespace)? {
            let own = Metadata::of(&object)?;
            overrides.all.extend(
                Override::parse(&object)
                    .map(|order| (format!("{}/{}", own.namespace(), own.name), order)),
            );
        }
        Ok(overrides)
    }

    fn name(&self, PolicyName { words }: &PolicyName) -> Result<ObjectName> {
        let (joined, usual) =
            (words.join("/"), if self.namespace.is_some() { "policy" } else { "clusterpolicy" });
        let (word, name) = joined.split_once('/').unwrap_or((usual, &joined));
        let kind = Kind::from_word(word.trim_end_matches(".berth.dev"))
            .filter(|kind| matches!(kind, Kind::Policy | Kind::ClusterPolicy));
        let kind =
            kind.context("name a ClusterPolicy as NAME, or a Policy as NAME with -n NAMESPACE")?;
        Ok(ObjectName::new(kind, self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE), name))
    }

    fn find(&self, policy: &PolicyName) -> Result<Found> {
        let name = self.name(policy)?;
        let object = self.client.get(&name)?;
        Ok(Found { written: Policy::parse(name.kind, &object)?, name, object })
    }

    fn home<'a>(&'a self, policy: Option<&'a ObjectName>) -> &'a str {
        policy
            .map(|own| &own.namespace)
            .filter(|own| !own.is_empty())
            .unwrap_or(&self.system_namespace)
    }

    /// `serve` comes with the policy's object.
    fn give(
        &self,
        action: Action,
        policy: Option<&ObjectName>,
        reason: String,
        serve: Option<(Substitute, &Value)>,
    ) -> Result<()> {
        let target = policy.map(ToString::to_string).unwrap_or_default();
        let order = Override {
            action,
            target,
            by: self.client.user()?,
            at: Time(now() / 1000 * 1000),
            reason,
            policy_uid: serve.as_ref().and_then(|(_, policy)| given(&policy["metadata"]["uid"])),
            serve: serve.map(|(substitute, _)| substitute),
        };
        self.client.apply(&order.object(self.home(policy)))?;
        Ok(output::print(&[format!("{} {order}", order.target).trim_start().into()])?)
    }

    fn lift(
        &self,
        action: Action,
        policy: Option<&ObjectName>,
        [what, state]: [&str; 2],
    ) -> Result<()> {
        let name = action.name(&policy.map(ToString::to_string).unwrap_or_default());
        let line = match self
            .client
            .delete(&ObjectName::new(Kind::Override, self.home(policy), &name), None)
        {
            Err(ClientError::NotFound(_)) => format!("{what} was not {state}"),
            other => other.map(|()| format!("{what} is no longer {state}"))?,
        };
        Ok(output::print(&[line])?)
    }

    pub fn pause(&self, Pause { preemption, reason }: Pause) -> Result<()> {
        self.give(
            if preemption { Action::PausePreemption } else { Action::Pause },
            None,
            reason,
            None,
        )
    }

    pub fn unpause(&self, only_preemption: bool) -> Result<()> {
        if !only_preemption {
            self.lift(Action::Pause, None, ["scheduling", "paused"])?;
        }
        self.lift(Action::PausePreemption, None, ["preemption", "paused"])
    }

    pub fn switch(&self, command: Switch) -> Result<()> {
        match command {
            Switch::Disable(Order { policy, reason }) => {
                let name = self.name(&policy)?;
                match self.client.get(&name) {
                    Err(ClientError::NotFound(_))
                        if self.client.enforce_disabled(&name).unwrap_or(false) =>
                    {
                        output::note(format_args!(
                            "There is no {name}, and no replica of berth runs, so this command has narrowed the webhooks to the policies that remain."
                        ));
                        return Ok(());
                    }
                    found => found?,
                };
                self.give(Action::Disable, Some(&name), reason, None)?;
                let narrowed = self.client.enforce_disabled(&name).context(
                    "the order is stored, but no replica of berth has carried it out, so its pods may still be refused; start berth, or have somebody who may change webhook configurations run this command",
                )?;
                if narrowed {
                    output::note(format_args!(
                        "No replica of berth answered, so this command has narrowed the webhooks itself."
                    ));
                }
                Ok(())
            }
            Switch::Enable(policy) => self.name(&policy).and_then(|name| {
                self.lift(Action::Disable, Some(&name), [&name.to_string(), "disabled"])
            }),
        }
    }

    pub fn rollout(&self, command: Rollout) -> Result<()> {
        match command {
            Rollout::Status(shown) => {
                let Found { name, object, .. } = self.find(&shown.policy)?;
                output::show(shown.output.format, &object["status"], || {
                    render::rollout(&name, &object)
                })
            }
            Rollout::History(shown) => {
                let history = PolicyStatus::of(&self.find(&shown.policy)?.object).kept.history;
                output::show(shown.output.format, &history, || render::revisions(&history))
            }
            Rollout::Promote { order, force } => {
                let found = self.find(&order.policy)?;
                let Found { name, object, written } = &found;
                let release = written
                    .spec
                    .candidate_release()
                    .with_context(|| format!("{name} has no candidate; put the plugin or settings to try in its spec.candidate"))?;
                if let Err(unproven) =
                    check_promotion(written, generation_of(object), &PolicyStatus::of(object))
                    && !force
                {
                    bail!("the candidate of {name} {unproven}; --force promotes it all the same");
                }
                self.serve(Action::Promote, &found, release, order.reason)
            }
            Rollout::Undo { order, to_revision } => {
                let found = self.find(&order.policy)?;
                let Found { name, object, written } = &found;
                let overrides = self.overrides(Some(self.home(Some(name))))?;
                let history = PolicyStatus::of(object).kept.history;
                let release = match release_to_restore(written, &history, &overrides, to_revision) {
                    Ok(release) => release,
                    Err(error @ CannotUndo::AlreadyUndone(_)) => bail!(
                        "{name} {error}; to go elsewhere, name one of `berth rollout history` with --to-revision"
                    ),
                    Err(error) => bail!("{name} {error}; `berth rollout history` lists them"),
                };
                self.serve(Action::Undo, &found, release, order.reason)
            }
        }
    }

    fn serve(
        &self,
        action: Action,
        Found { name, object, written }: &Found,
        release: Release,
        reason: String,
    ) -> Result<()> {
        let generation = generation_of(object);
        let written_out =
            release.plugin.as_ref().map_or("no plugin".into(), |_| json!(release).to_string());
        self.give(
            action,
            Some(name),
            reason,
            Some((Substitute { release, basis: written.spec.basis(), generation }, object)),
        )?;
        output::note(format_args!(
            "It is to serve {written_out:.500}\nThis holds until its spec gets another plugin, settings or candidate. Make the same change there."
        ));
        Ok(())
    }
}

fn generation_of(object: &Value) -> u64 {
    object["metadata"]["generation"].as_u64().unwrap_or(0)
}
