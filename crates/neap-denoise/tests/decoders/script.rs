//! Scripted networks, and a loop that runs a decoder on one.

use neap_denoise::{
    Ask, Candidate, Decoder, DecoderKind, Draft, Error, FinishReason, Options, Pass, PickRule, Score, SpecialIds,
};

pub const VOCABULARY: usize = 16;
pub const DELETE: u32 = 12;
pub const SPLIT: u32 = 13;
pub const END: u32 = 14;
pub const MASK: u32 = 15;
pub const KINDS: [DecoderKind; 3] = [DecoderKind::Fill, DecoderKind::Edit, DecoderKind::InsertDelete];

pub type Logits = [f32; VOCABULARY];

/// Logits that give the listed tokens these probabilities, and share the rest evenly among the others.
pub fn likely(tokens: &[(u32, f32)]) -> Logits {
    let rest = (1.0 - tokens.iter().map(|(_, p)| p).sum::<f32>()) / (VOCABULARY - tokens.len()) as f32;
    let mut logits = [rest.ln(); VOCABULARY];
    for &(token, probability) in tokens {
        logits[token as usize] = probability.ln();
    }
    logits
}

pub fn sure(token: u32) -> Logits {
    likely(&[(token, 0.99)])
}

pub fn lengths(block_length: usize, gen_length: usize) -> Options {
    Options { block_length: Some(block_length), gen_length: Some(gen_length), ..Options::default() }
}

pub fn start(kind: DecoderKind, prompt: &[u32], options: &Options) -> Result<Decoder, Error> {
    let ids = SpecialIds { mask: MASK, end: vec![END], delete: Some(DELETE), split: Some(SPLIT) };
    Decoder::new(kind, prompt, options, ids, 4096)
}

/// Picks by temperature and bans alone: the filters are the backend's to apply and to test.
fn pick(logits: &Logits, rule: &PickRule) -> Candidate {
    let allowed = || (0..MASK).filter(|&token| !rule.banned.contains(&Some(token)));
    let logit = |token: u32| logits[token as usize];
    let token = if rule.temperature == 0.0 {
        allowed().reduce(|best, token| if logit(token) > logit(best) { token } else { best })
    } else {
        let weight = |token: u32| (logit(token) / rule.temperature).exp();
        let mut left = rule.uniform * allowed().map(weight).sum::<f32>();
        let drawn = allowed().find(|&token| {
            left -= weight(token);
            left < 0.0
        });
        drawn.or(allowed().next_back())
    };
    let token = token.unwrap();
    Candidate { token, confidence: logit(token).exp() / logits.iter().map(|logit| logit.exp()).sum::<f32>() }
}

#[derive(Debug, Default)]
pub struct Run {
    pub output: Vec<u32>,
    pub finish: Option<FinishReason>,
    pub drafts: Vec<Draft>,
    /// For each step: the first row that its pass ran, what it scored, and the output's length after it.
    pub run_from: Vec<usize>,
    pub scores: Vec<Vec<Score>>,
    pub released: Vec<usize>,
    pub repicks: Vec<Score>,
}

impl Run {
    pub fn inputs(&self) -> Vec<Vec<u32>> {
        self.drafts.iter().map(|draft| draft.input.clone()).collect()
    }

    pub fn filled(&self) -> Vec<usize> {
        self.drafts.iter().map(|draft| draft.filled).collect()
    }
}

/// Runs to the end. `network` gives the logits at a position. Every run checks that a cache kept as the decoder
/// directs is never stale, and that the output only grows.
pub fn run(kind: DecoderKind, prompt: &[u32], options: &Options, network: impl Fn(&Pass, usize) -> Logits) -> Run {
    let mut decoder = start(kind, prompt, options).unwrap();
    let (mut run, mut cached, mut logits) = (Run::default(), Vec::new(), Vec::new());
    while let Some(ask) = decoder.ask() {
        match ask {
            Ask::Pass(pass) => {
                assert_eq!(cached[..pass.run_from], pass.tokens[..pass.run_from], "a stale row was reused");
                assert!(run.drafts.len() < 10_000, "decoding does not end");
                cached = pass.tokens.to_vec();
                logits = pass.scores.iter().map(|score| (score.position, network(&pass, score.position))).collect();
                run.run_from.push(pass.run_from);
                run.scores.push(pass.scores.to_vec());
            }
            Ask::Repick(scores) => run.repicks.extend(scores),
        }
        let row = |position| &logits.iter().find(|(scored, _)| *scored == position).unwrap().1;
        let picks: Vec<_> = ask.scores().iter().map(|score| pick(row(score.position), &score.rule)).collect();
        if let Some(draft) = decoder.tell(&picks).unwrap() {
            assert!(decoder.output().starts_with(&run.output), "final tokens were taken back");
            run.output = decoder.output().to_vec();
            run.released.push(run.output.len());
            run.drafts.push(draft);
        }
    }
    assert_eq!(decoder.prompt(), prompt);
    Run { finish: decoder.finish_reason(), ..run }
}
