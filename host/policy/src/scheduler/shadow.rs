//! Shows placement requests to shadows, on their own threads, and compares their answers there.

use std::sync::Arc;

use berth_engine::{
    Assignment, CheckedRanking, DeviceQuestion, DeviceRanking, Dissent, GangVerdict, NodeId,
    Opinion, PlannedNodes, Pod, Ranking, Timestamp, Verdict,
};
use berth_sandbox::contract::advice::Advice;
use berth_sandbox::contract::types;
use berth_sandbox::{Failure, Hook, Instance};
use parking_lot::Mutex;

use super::{Outcome, Scheduler};
use crate::advice::disagreement;
use crate::consult::{Calls, Question, ranking, subject};
use crate::{Call, Candidate, Mirrored, to_contract};

/// A shadow's call, which is queued before the job that looks at its answer.
pub(crate) struct Shadowing {
    shadow: Arc<Candidate>,
    answer: Arc<Mutex<Option<Answer>>>,
}

enum Answer {
    Ranked(Ranking),
    Devices(CheckedRanking),
    Advice(Advice),
    Planned(Result<Vec<NodeId>, types::Refusal>),
}

impl Scheduler {
    fn shadows_for<'a>(
        &'a self,
        hook: Hook,
        pod: &'a Pod,
    ) -> impl Iterator<Item = &'a Arc<Candidate>> {
        self.policies.candidates().filter(move |each| {
            each.is_shadow() && self.applies(&each.active, hook, pod) && each.is_free()
        })
    }

    fn call_later(
        &self,
        shadow: &Arc<Candidate>,
        (hook, pod, now): (Hook, &Arc<Pod>, Timestamp),
        planned: &PlannedNodes,
        call: impl FnOnce(&mut Instance) -> Result<Option<Answer>, Failure> + Send + 'static,
    ) -> Shadowing {
        let (active, shadowing) =
            (&shadow.active, Shadowing { shadow: shadow.clone(), answer: Arc::default() });
        let mirrored = active.ready(subject(hook, pod), now).map(|loaded| {
            let mut told = shadow.told.lock();
            let mirrored = Mirrored::after(&told, active, loaded, self.world(active, planned));
            *told = mirrored.known.clone();
            mirrored
        });
        let (pod, slot) = (pod.clone(), shadowing.answer.clone());
        shadow.later(move |shadow| {
            let Some(mirrored) = mirrored.map(Mirrored::rejoin).transpose() else {
                return shadow.skip();
            };
            let answer = mirrored.and_then(|mirrored| {
                let result = mirrored
                    .call(hook == Hook::Observe, call)
                    .inspect_err(|_| *shadow.told.lock() = Default::default());
                shadow.active.record(subject(hook, &pod), now, result)
            });
            match answer {
                Ok(answer) => *slot.lock() = answer,
                Err(unanswered) => {
                    shadow.count(&pod.namespace, &pod.name, Call::Failed(unanswered.cause))
                }
            }
        });
        shadowing
    }

    pub(super) fn tell_shadows(&self, outcome: Outcome, about: &Assignment) {
        for shadow in self.shadows_for(Hook::Observe, &about.pod) {
            let (context, event) = (
                self.context(&about.pod, self.engine.now()),
                to_contract::event(outcome, about, &self.tenants),
            );
            self.call_later(
                shadow,
                (Hook::Observe, &about.pod, context.time),
                &PlannedNodes::default(),
                move |instance| instance.observe(context, event).map(|()| None),
            );
        }
    }

    pub(super) fn ask_shadows(
        &self,
        Calls { hook, pod, context, .. }: &Calls,
        question: &Question,
    ) -> Vec<Shadowing> {
        let (about, context, tenants) = ((*hook, pod, context.time), *context, &self.tenants);
        let ask = |shadow: &Arc<Candidate>| {
            let own = shadow.active.policy.namespace.as_deref();
            match question {
                Question::Pod(request, _) if !request.needs_victims => {
                    let (pod, candidates) = (
                        to_contract::pod(pod, tenants, request.gang_size),
                        request.candidates().to_vec(),
                    );
                    let what_if =
                        to_contract::what_if(&[], &request.added, request.gang_size, tenants, own);
                    Some(self.call_later(shadow, about, &request.planned, move |instance| {
                        Ok(Some(Answer::Ranked(ranking(instance.place(
                            context,
                            pod,
                            &candidates,
                            what_if,
                        )?))))
                    }))
                }
                Question::Gang(request, ..) if request.removed.is_empty() => {
                    let ((members, placed), what_if) = (
                        to_contract::gang_of(request, tenants),
                        to_contract::what_if(&[], &request.added, 1, tenants, own),
                    );
                    Some(self.call_later(
                        shadow,
                        about,
                        &PlannedNodes::default(),
                        move |instance| {
                            Ok(Some(Answer::Planned(
                                instance.place_group(context, members, placed, what_if)?,
                            )))
                        },
                    ))
                }
                Question::Devices(DeviceRanking { question, .. }, _) => {
                    let (pod, question) =
                        (to_contract::pod(pod, tenants, question.gang_size), question.clone());
                    Some(self.call_later(
                        shadow,
                        about,
                        &PlannedNodes::default(),
                        move |instance| {
                            let scores = instance.rank_devices(
                                context,
                                pod,
                                to_contract::device_offer(&question),
                            )?;
                            Ok(Some(Answer::Devices(
                                question.check(scores).map_err(Failure::bad_answer)?,
                            )))
                        },
                    ))
                }
                Question::Advice(request, _) => {
                    let call = request.to_call(tenants);
                    Some(self.call_later(
                        shadow,
                        about,
                        &PlannedNodes::default(),
                        move |instance| Ok(Some(Answer::Advice(instance.advise(context, call)?))),
                    ))
                }
                _ => None,
            }
        };
        self.shadows_for(*hook, pod).filter_map(ask).collect()
    }

    pub(super) fn compare(&self, Shadowing { shadow, answer }: Shadowing, question: &Question) {
        let (pod, ballot, plan) = match question {
            Question::Pod(request, opinions) => (
                &request.pod,
                self.engine.ballot(request, opinions, &shadow.active.reference.policy),
                None,
            ),
            Question::Gang(request, _, opinion) => {
                let plan = opinion.iter().find_map(|own| {
                    if let GangVerdict::Nodes(nodes) = &own.verdict {
                        Some(nodes.clone())
                    } else {
                        None
                    }
                });
                (&request.members[0].pod, None, plan)
            }
            Question::Devices(request, opinions) => {
                return compare_devices(Shadowing { shadow, answer }, &request.question, opinions);
            }
            Question::Advice(request, actual) => {
                return compare_advice(
                    Shadowing { shadow, answer },
                    request.pod().clone(),
                    actual.clone(),
                );
            }
            Question::None(_) | Question::Search(_) | Question::Searched(_) => return,
        };
        let (pod, names) = (pod.clone(), self.engine.inventory().names());
        shadow.later(move |shadow| {
            let listed = |nodes: &[NodeId]| {
                Vec::from_iter(
                    nodes.iter().filter_map(|id| names.get(*id as usize).map(|name| &**name)),
                )
                .join(", ")
            };
            let instead = |own: Result<&[NodeId], &str>, actual: &[NodeId]| {
                let actual = if actual.is_empty() { "no node".into() } else { listed(actual) };
                Call::Differed(match own {
                    Ok(nodes) => format!("it would choose {} instead of {actual}", listed(nodes)),
                    Err(reason) => {
                        format!("it would have it wait instead of choosing {actual}: {reason}")
                    }
                })
            };
            let call = match (answer.lock().take(), ballot) {
                (Some(Answer::Ranked(ranking)), Some(ballot)) => {
                    let reason = ranking
                        .refusals
                        .first()
                        .map_or(String::new(), |first| first.reason.clone());
                    match ballot.dissent(ranking, shadow.active.weight()) {
                        Err(problem) => Call::Failed(Failure::bad_answer(problem).to_string()),
                        Ok(None) => Call::Agreed,
                        Ok(Some(Dissent { actual, preferred })) => instead(
                            preferred.as_ref().map(std::slice::from_ref).ok_or(&*reason),
                            actual.as_slice(),
                        ),
                    }
                }
                (Some(Answer::Planned(own)), _) if own.as_ref().ok() == plan.as_ref() => {
                    Call::Agreed
                }
                (Some(Answer::Planned(own)), _) => instead(
                    own.as_deref().map_err(|refusal| &*refusal.reason),
                    &plan.unwrap_or_default(),
                ),
                _ => return,
            };
            shadow.count(&pod.namespace, &pod.name, call);
        });
    }
}

fn compare_advice(Shadowing { shadow, answer }: Shadowing, pod: Arc<Pod>, actual: Option<Advice>) {
    shadow.later(move |shadow| {
        if let Some(Answer::Advice(own)) = answer.lock().take() {
            let call = disagreement(&own, actual.as_ref()).map_or(Call::Agreed, Call::Differed);
            shadow.count(&pod.namespace, &pod.name, call);
        }
    });
}

fn compare_devices(
    Shadowing { shadow, answer }: Shadowing,
    question: &DeviceQuestion,
    opinions: &[Opinion],
) {
    let of_others = opinions.iter().filter(|own| own.by.policy != shadow.active.reference.policy);
    let (actual, others) = (question.totals(opinions), question.totals(of_others));
    let question = question.clone();
    shadow.later(move |shadow| {
        let Some(Answer::Devices(scores)) = answer.lock().take() else { return };
        let by = shadow.active.reference.clone();
        let own = Opinion { by, weight: shadow.active.weight(), verdict: Verdict::Ranked(scores) };
        let totals =
            Vec::from_iter(question.totals([&own]).iter().zip(&others).map(|(a, b)| a + b));
        let [preferred, actual] =
            [&totals, &actual].map(|own| question.offer.favourites(own).join(", "));
        let call = if preferred == actual {
            Call::Agreed
        } else {
            Call::Differed(format!("it would prefer the devices {preferred} to {actual}"))
        };
        shadow.count(&question.pod.namespace, &question.pod.name, call);
    });
}
