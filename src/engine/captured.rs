//! A run whose code goes to a guest runner, and whose output comes back in its result.

use std::sync::Arc;

use super::Core;
use super::blueprint::Early;
use super::call::Call;
use super::outcome::{Outcome, Verdict};
use super::reply::Answer;
use super::request::{Request, Task};
use crate::packages::Manager;

impl Core {
    pub async fn run_captured(
        self: &Arc<Self>,
        call: &mut Call<'_>,
        request: &Request,
    ) -> Result<Outcome, Early> {
        if let Task::Install(wanted) = &request.task {
            return self.run_install(call, request, wanted).await;
        }
        let runner = request.runner();
        call.session =
            request.session.as_ref().zip(runner.kind()).map(|(name, kind)| format!("{kind}/{name}"));
        let (mut grant, _slot) =
            self.admit(call, &request.terms, request.size(), runner.uses_go(&request.code)).await?;
        grant.progress = request.progress.clone();
        request.skill.iter().for_each(|skill| skill.show(&mut grant));
        self.foresee_tools(call, &grant.policy, || request.code.as_str().into()).await?;
        let manager = runner.kind().map(Manager::from).filter(|_| grant.policy.packages.install);
        let needs = match self.attempt(call, request, &grant, manager.is_some()).await? {
            Answer::Done(mut outcome) => {
                self.add_damage_notices(call.caller, &grant, &mut outcome);
                return Ok(super::denials::of_packages(*outcome, &grant.policy, &request.code));
            }
            Answer::Needs(needs) => needs,
            Answer::Shadowed => return Err(unasked()),
        };
        let providing = self.provide(call.caller, &mut grant, manager.ok_or_else(unasked)?, &needs);
        let provided = call.cancel.run_until_cancelled(providing).await.ok_or_else(Call::cancelled)??;
        grant.progress.say("running".into());
        let Answer::Done(mut outcome) = self.attempt(call, request, &grant, false).await? else {
            return Err(unasked());
        };
        self.add_damage_notices(call.caller, &grant, &mut outcome);
        Ok(provided.add_to(*outcome))
    }
}

fn unasked() -> Early {
    Box::new(Outcome::failed(Verdict::Error, "the code sent a request in its runner's name"))
}
