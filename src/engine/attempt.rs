//! Gives a runner its code in a sandbox, and collects what comes of it.

use std::sync::Arc;

use super::Core;
use super::blueprint::Early;
use super::call::Call;
use super::capture::Capture;
use super::go_programs;
use super::outcome::{Outcome, Verdict};
use super::parked::Parked;
use super::pipes::{drain, feed, read};
use super::reply::{self, Answer};
use super::request::Request;
use super::settings::Grant;
use super::watch::Watch;
use super::written::Writes;
use crate::runtime::{Briefing, Kind};
use crate::sandbox::fill_stdin;

impl Core {
    /// With `may_ask`, the runner may answer that it needs packages.
    pub async fn attempt(
        self: &Arc<Self>,
        call: &mut Call<'_>,
        request: &Request,
        grant: &Grant,
        may_ask: bool,
    ) -> Result<Answer, Early> {
        if let Some(name) = &request.session {
            return self.call_session(call, request, name, grant, may_ask).await;
        }

        let mut go_key = None;
        let prepare = async {
            let (mut blueprint, disk) =
                self.blueprint(&call.settings, call.caller, grant, Some(request.runner())).await?;
            if request.runner().kind() == Some(Kind::Go) {
                self.go_programs
                    .supply(*go_key.insert(go_programs::key(&blueprint, &request.code)), &mut blueprint);
            }
            let frame = request.frame(&Briefing {
                ask: may_ask,
                have: blueprint.have(),
                timeout_ms: grant.timeout.0.as_millis() as u64,
                ..Briefing::default()
            })?;
            let blueprint = Arc::new(blueprint);
            // An import may read the arguments.
            let primed =
                if request.has_arguments() { None } else { blueprint.primed(&request.code, &grant.policy) };
            let ready = self.obtain(&blueprint, primed.map(Arc::new), grant).await?;
            Ok::<_, Early>((blueprint, disk, frame, ready))
        };
        let (blueprint, mut disk, frame, (parked, was_waiting)) =
            call.cancel.run_until_cancelled(prepare).await.ok_or_else(Call::cancelled)??;
        (call.record.parked, call.record.forked, call.record.primed) =
            (was_waiting, parked.is_forked, parked.is_primed);
        let Parked { mut confined, stdin, mut stdout, mut stderr, request: to_runner, mut reply, .. } =
            parked;
        if let Some(stdin) = &stdin {
            fill_stdin(stdin, request.stdin.as_bytes()).await?;
        }
        confined.sandbox.begin_metering()?;

        let policy = &*grant.policy;
        let writes = Writes::begin(&disk);
        let mut captures = reply::captures(policy);
        if go_key.is_some() {
            captures[2] = Capture::new(go_programs::LARGEST);
        }
        let [out, err, last_word] = &mut captures;
        let streams = async {
            // The runners that are written in bash read to the end.
            let feed_and_close = async {
                let mut pipe = to_runner;
                feed(&mut pipe, &frame).await;
            };
            let outputs = (read(&mut stdout, out), read(&mut stderr, err), read(&mut reply, last_word));
            tokio::join!(feed_and_close, outputs.0, outputs.1, outputs.2).1
        };
        let watch =
            Watch { policy, timeout: grant.timeout, cancel: &call.cancel, disk: &mut disk, signals: None };
        let ended = tokio::select! {
            biased;
            never = streams => match never {},
            ended = watch.until_end(&mut confined) => ended,
        };
        disk.measure_later(&self.tasks, self.closing.clone());
        let ended = ended.map_err(|error| Outcome::failed(Verdict::Error, error))?;
        call.record.hosts = ended.hosts();
        // Nothing can write any more, so what the pipes hold is all there is.
        [&stdout, &stderr, &reply]
            .into_iter()
            .zip(&mut captures)
            .for_each(|(pipe, capture)| drain(pipe, capture));
        if let Some((key, program)) = go_key.and_then(|key| Some((key, captures[2].take_binary(b"\x7fELF")?)))
            && ended.by_itself()
        {
            self.go_programs.keep(key, program);
        }
        let mut answer = reply::answer(ended, captures, request.is_handler(), policy, &blueprint).await;
        if matches!(answer, Answer::Shadowed) && grant.may_park {
            drop((confined, disk));
            return Box::pin(self.attempt(
                call,
                request,
                &Grant { may_park: false, ..grant.clone() },
                may_ask,
            ))
            .await;
        }
        if let Answer::Done(outcome) = &mut answer {
            self.list_written(writes, &disk, outcome).await;
        }
        // Freeing all this can wait until the reply has left.
        self.tasks.spawn(async move {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            drop((stdin, stdout, stderr, reply, blueprint));
        });
        Ok(answer)
    }
}
