//! Leads a connection through the interceptor, and answers its questions about it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use holdpen_intercept::messages::{LONGEST_LINE, Question, Ruling};
use holdpen_model::OrLog;
use holdpen_sys::local::Socket;
use serde::Serialize;

use super::login::Refresh;
use super::relay;
use super::rulings::Rulings;

/// The interceptor has no way to the server. What it sends comes out of the socket that `carry` gets, so that quotas,
/// a suspension and a revoked rule hold as for any other connection.
pub fn serve(mut rulings: Rulings<'_>, client: TcpStream, carry: impl FnOnce(TcpStream)) -> io::Result<()> {
    let hand_over = || {
        let (ours, theirs) = holdpen_sys::tcp::pair()?;
        Ok::<_, io::Error>((
            ours,
            rulings.gateway.interceptor.hand_over(&client, &theirs, &rulings.interception.roots)?,
        ))
    };
    let (middle, questions) = hand_over().inspect_err(|_| relay::reset(&client))?;
    drop(client);
    std::thread::scope(|scope| {
        let answer = move || {
            answer_all(&mut rulings, &questions).or_log("answer the interceptor");
            rulings.finish();
        };
        std::thread::Builder::new().spawn_scoped(scope, answer).map(|_| carry(middle))
    })
}

fn answer_all(rulings: &mut Rulings<'_>, socket: &Socket) -> io::Result<()> {
    let (mut lines, mut refresh) = (BufReader::with_capacity(2048, socket), None::<Refresh<'_>>);
    loop {
        let mut line = Vec::new();
        if lines.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        // An error's text could quote the line, with a token in it.
        match (serde_json::from_slice(&line).map_err(|_| io::ErrorKind::InvalidData)?, refresh.take()) {
            (Question::Certificate(name), _) => send(socket, &rulings.identity(name.as_deref()))?,
            (Question::Request { number, head, flaw }, _) => {
                let ruling: Ruling;
                (ruling, refresh) = rulings.rule_on(number, head, flaw);
                send(socket, &ruling)?;
            }
            (Question::TokenRequest(body), Some(mut begun)) => {
                let answer = begun.request(&body).map_err(|refusal| rulings.refuse_begun(&begun, refusal));
                refresh = answer.is_ok().then_some(begun);
                send(socket, &answer)?;
            }
            (Question::TokenReply { status, body }, Some(mut begun)) => {
                send(
                    socket,
                    &begun.reply(status, body).map_err(|refusal| rulings.refuse_begun(&begun, refusal)),
                )?;
            }
            (Question::Ended { number, status, cookies }, _) => rulings.end(number, status, &cookies),
            (Question::Trouble(trouble), _) => rulings.note(trouble),
            (_, None) => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

fn send(mut socket: &Socket, answer: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(answer)?;
    line.push(b'\n');
    socket.write_all(&line)
}
