//! `neap inspect`.

use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::Result;
use neap::{Checkpoint, DType, Limit, Moe, Size, Summary};
use serde_json::{Value, json};

use crate::model::Precision;
use crate::terminal::{self, Table, with_unit};

/// Describe a model and the memory that it needs, without loading it
#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, a safetensors folder or any file in it, or a name on Hugging Face
    model: PathBuf,
    /// The tokens to size the cache for [default: the model's context]
    #[arg(long, value_name = "TOKENS")]
    context: Option<NonZeroU32>,
    /// The arithmetic, which decides the cache's type
    #[arg(long, value_enum, default_value_t = Precision::Fast)]
    precision: Precision,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

struct Facts {
    checkpoint: Checkpoint,
    summary: Summary,
    has_tokenizer: bool,
    has_template: bool,
    context: u64,
    cache_type: DType,
}

pub fn run(args: &Args) -> Result<()> {
    let checkpoint = Checkpoint::open(crate::pull::locate(&args.model)?)?;
    let tokenizer = checkpoint.tokenizer()?;
    let facts = Facts {
        summary: checkpoint.summary(None)?,
        has_tokenizer: tokenizer.is_some(),
        has_template: tokenizer.is_some_and(|tokenizer| tokenizer.chat_template.is_some()),
        context: args.context.map_or(checkpoint.config().context as u64, |tokens| tokens.get().into()),
        cache_type: neap::Precision::from(args.precision).cache_type(&checkpoint.graph(None)?),
        checkpoint,
    };
    if args.json {
        terminal::print_json(&facts.json())
    } else {
        terminal::print(format!("{}\n\n{}\n\n{}", facts.network(), facts.sizes(), facts.memory()))
    }
}

impl Facts {
    fn format(&self) -> &'static str {
        if self.checkpoint.weights().metadata().is_some() { "gguf" } else { "safetensors" }
    }

    fn cache_bytes(&self) -> u64 {
        self.summary.kv_bytes_per_token(self.cache_type).saturating_mul(self.context)
    }

    fn needed_bytes(&self) -> u64 {
        self.summary.total.bytes.saturating_add(self.cache_bytes())
    }

    fn json(&self) -> Value {
        let (config, summary) = (self.checkpoint.config(), &self.summary);
        let size = |size: &Size| json!({"tensors": size.tensors, "parameters": size.parameters, "bytes": size.bytes});
        let experts = |moe: Moe| {
            let router = match moe.limit {
                Limit::Groups { count, kept } => json!({"kind": "groups", "groups": count, "kept": kept}),
                Limit::Block { size, capacity } => json!({"kind": "block", "block_size": size, "capacity": capacity}),
            };
            json!({
                "count": moe.experts,
                "per_token": moe.top_k,
                "width": moe.width,
                "shared_width": moe.shared_width,
                "dense_layers": moe.dense_layers,
                "router": router,
                "bytes": summary.experts.bytes,
            })
        };
        json!({
            "name": self.checkpoint.name(),
            "format": self.format(),
            "architecture": "llada2",
            "decoder": self.checkpoint.release().to_string(),
            "layers": config.layers,
            "hidden_size": config.hidden_size,
            "heads": config.heads.query,
            "kv_heads": config.heads.kv,
            "head_size": config.heads.size,
            "vocab_size": config.vocab_size,
            "context": config.context,
            "experts": config.moe.map(experts),
            "tokenizer": self.has_tokenizer,
            "chat_template": self.has_template,
            "parameters": summary.total.parameters,
            "active_parameters": summary.active_parameters,
            "types": summary.by_type.iter().map(|(dtype, of)| (dtype.to_string(), size(of))).collect::<Value>(),
            "memory": {
                "context": self.context,
                "weights_bytes": summary.total.bytes,
                "cache_type": self.cache_type.to_string(),
                "cache_bytes": self.cache_bytes(),
                "total_bytes": self.needed_bytes(),
            },
        })
    }

    fn network(&self) -> Table {
        let config = self.checkpoint.config();
        let heads = config.heads;
        let mut table = Table::default();
        if let Some(name) = self.checkpoint.name() {
            table.row(["name", name]);
        }
        table.row(["format", self.format()]);
        table.row(["architecture", &format!("LLaDA2, {} layers of width {}", config.layers, config.hidden_size)]);
        table.row(["decoder", &self.checkpoint.release().to_string()]);
        table.row(["attention", &format!("{} heads and {} KV heads of size {}", heads.query, heads.kv, heads.size)]);
        if let Some(Moe { experts, width, top_k, dense_layers, limit, .. }) = config.moe {
            let layers = config.layers.saturating_sub(dense_layers);
            table.row(["experts", &format!("{experts} of width {width} in {layers} layers, {top_k} per token")]);
            let router = match limit {
                Limit::Groups { count, kept } => format!("the best {kept} of {count} groups per token"),
                Limit::Block { size, capacity } => format!("the best {capacity} experts per block of {size}"),
            };
            table.row(["router", &router]);
        }
        let [all, active] =
            [self.summary.total.parameters, self.summary.active_parameters].map(|count| with_unit(count as f64, ""));
        table.row(["parameters", &format!("{all}, {active} per token")]);
        table.row(["vocabulary", &config.vocab_size.to_string()]);
        table.row(["context", &config.context.to_string()]);
        let text = match (self.has_tokenizer, self.has_template) {
            (true, true) => "yes, with a chat template",
            (true, false) => "yes, with no chat template (run it with --raw)",
            (false, _) => "none (run it with --prompt-ids)",
        };
        table.row(["tokenizer", text]);
        table
    }

    fn sizes(&self) -> Table {
        let mut table = Table::new(["type", "tensors", "parameters", "size", "bits"]);
        let by_type = self.summary.by_type.iter().map(|(dtype, size)| (dtype.to_string(), size));
        for (name, size) in by_type.chain([("total".to_owned(), &self.summary.total)]) {
            let (parameters, bytes) = (size.parameters as f64, size.bytes as f64);
            let bits = format!("{:.2}", 8.0 * bytes / parameters);
            table.row([name, size.tensors.to_string(), with_unit(parameters, ""), with_unit(bytes, "B"), bits]);
        }
        table
    }

    fn memory(&self) -> Table {
        let mut table = Table::new([format!("memory at {} tokens", self.context)]);
        for (name, bytes) in [
            ("weights, mapped from the files", self.summary.total.bytes),
            (&format!("KV cache in {}, once full", self.cache_type), self.cache_bytes()),
            ("total, before working space", self.needed_bytes()),
        ] {
            table.row([name, &with_unit(bytes as f64, "B")]);
        }
        table
    }
}
