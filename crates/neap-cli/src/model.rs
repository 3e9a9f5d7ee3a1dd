//! The flags that choose a model and how it runs.

use std::path::PathBuf;

use clap::ValueEnum;
use neap::{Builder, Bytes, Device, Model};

use crate::offload::{self, OffloadArgs};
use crate::{pull, terminal};

const TOY_NOTICE: &str = "\
This is the built-in toy model. It only counts, sorts, greets and tells short stories.
For a real one, pass --model inclusionAI/LLaDA2.1-mini (a 32 GB download), or the name or path of a GGUF model.
";

/// The values of `--precision`.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Precision {
    /// Quantised weights take 8-bit activations and an f16 cache
    Fast,
    /// Exact mode: f32 activations and cache, whatever the weights
    #[value(alias = "exact")]
    F32,
}

impl From<Precision> for neap::Precision {
    fn from(precision: Precision) -> Self {
        match precision {
            Precision::Fast => Self::Fast,
            Precision::F32 => Self::Exact,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub(crate) struct ModelArgs {
    /// A GGUF file, a safetensors folder, or OWNER/REPO[:QUANT] on Hugging Face [default: the built-in toy]
    #[arg(short, long, value_name = "PATH|NAME")]
    model: Option<PathBuf>,
    #[command(flatten)]
    run: RunArgs,
}

/// How a model runs, whichever it is.
#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub(crate) struct RunArgs {
    /// Where to run: auto, cpu, gpu, or gpu:N as `neap devices` numbers them
    #[arg(long, default_value_t)]
    device: Device,
    /// Worker threads [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// The most tokens in the prompt and answer together [default: the model's]
    #[arg(long, value_name = "TOKENS")]
    context: Option<usize>,
    /// Load and run only the first N layers
    #[arg(long, value_name = "N")]
    max_layers: Option<usize>,
    /// The arithmetic
    #[arg(long, value_enum, default_value_t = Precision::Fast)]
    precision: Precision,
    #[command(flatten)]
    offload: OffloadArgs,
}

impl RunArgs {
    pub fn configure(&self, mut builder: Builder) -> Builder {
        if let Some(threads) = self.threads {
            builder = builder.threads(threads);
        }
        if let Some(context) = self.context {
            builder = builder.context(context);
        }
        if let Some(layers) = self.max_layers {
            builder = builder.max_layers(layers);
        }
        builder.device(self.device).precision(self.precision.into()).offload(self.offload.into())
    }
}

impl ModelArgs {
    pub fn is_toy(&self) -> bool {
        self.model.is_none()
    }

    /// What to call the model, without the folders that it is in.
    pub fn name(&self) -> String {
        let Some(path) = &self.model else { return "toy".into() };
        let name = if path.exists() { path.file_name() } else { None };
        name.unwrap_or(path.as_os_str()).to_string_lossy().trim_end_matches(".gguf").to_owned()
    }

    pub fn load(&self, profile: bool) -> neap::Result<Model> {
        self.load_with(|builder| builder.profile(profile))
    }

    /// Says so if the model is the toy, and says where it runs unless that is plain from `--device`.
    pub fn load_with(&self, adjust: impl FnOnce(Builder) -> Builder) -> neap::Result<Model> {
        let builder = self.model.as_deref().map(pull::locate).transpose()?.map_or_else(toy, Builder::from_path);
        if self.is_toy() {
            terminal::note(TOY_NOTICE);
        }
        let model = adjust(self.run.configure(builder)).load()?;
        if self.run.device != Device::Cpu {
            terminal::note(format!("Running on {}.", model.device_description()));
        }
        offload::summary(model.plan()).into_iter().for_each(terminal::note);
        model.device_notices().iter().for_each(|notice| terminal::note(format!("note: {notice}")));
        let trained = model.config().context;
        if model.context() > trained {
            terminal::note(format!("note: the model was made for {trained} tokens, and may write nonsense past them"));
        }
        Ok(model)
    }
}

/// The toy model that is embedded in the binary.
pub fn toy() -> Builder {
    macro_rules! embed {
        ($($name:literal),*) => { [$(($name, Bytes::from_static(include_bytes!(concat!("../toy/", $name))))),*] };
    }
    Builder::from_files(embed!("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"))
}
