//! A checkpoint's tokenizer and chat template.

use std::path::PathBuf;

use neap_llada2::{Checkpoint, TokenizerData, Vocabulary};
use neap_text::{ChatOptions, ChatTemplate, TextStream, Tokenizer};
use serde_json::Value;

use crate::{Error, Prompt, Result};

#[derive(Debug)]
pub(crate) struct Text {
    /// The GGUF file or the folder.
    path: PathBuf,
    tokenizer: Option<Tokenizer>,
    /// A missing or broken template fails only the requests that need one.
    template: Result<ChatTemplate, String>,
}

impl Text {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let (path, is_gguf) = (checkpoint.path().to_owned(), checkpoint.weights().metadata().is_some());
        let no_template = || {
            let places =
                if is_gguf { "`tokenizer.chat_template`" } else { "chat_template.jinja or tokenizer_config.json" };
            format!("the model has no chat template in {places}, so give the prompt as text to continue or as ids")
        };
        let Some(TokenizerData { vocabulary, chat_template, special_tokens }) = checkpoint.tokenizer()? else {
            return Ok(Self { path, tokenizer: None, template: Err(no_template()) });
        };
        let tokenizer = match vocabulary {
            Vocabulary::Json(bytes) => Tokenizer::from_json(&bytes),
            Vocabulary::Gguf { tokens, token_types, merges, pre_tokenizer } => {
                Tokenizer::from_gguf(&tokens, &token_types, &merges, pre_tokenizer.as_deref())
            }
        };
        let tokenizer = tokenizer.map_err(|error| Error::Unusable {
            path: if is_gguf { path.clone() } else { path.join("tokenizer.json") },
            reason: error.to_string(),
        })?;
        let template = chat_template.ok_or_else(no_template).and_then(|source| {
            let template = ChatTemplate::new(&source).map_err(|error| error.to_string())?;
            Ok(special_tokens.iter().fold(template, |template, (name, token)| template.with_token(name, token)))
        });
        Ok(Self { path, tokenizer: Some(tokenizer), template })
    }

    pub fn tokenizer(&self) -> Option<&Tokenizer> {
        self.tokenizer.as_ref()
    }

    pub fn template(&self) -> Result<&ChatTemplate> {
        self.template.as_ref().map_err(|reason| self.unusable(reason))
    }

    pub fn encode(&self, prompt: &Prompt, tools: &[Value]) -> Result<Vec<u32>> {
        let tokenizer = self
            .tokenizer()
            .ok_or_else(|| self.unusable("the model has no tokenizer, so give the prompt as token ids"));
        match prompt {
            Prompt::Ids(_) | Prompt::Completion(_) if !tools.is_empty() => {
                Err(Error::Setting("tools need a prompt that is messages".into()))
            }
            Prompt::Ids(ids) => Ok(ids.clone()),
            Prompt::Completion(text) => Ok(tokenizer?.encode(text)?),
            Prompt::Messages(messages) if messages.is_empty() => {
                Err(Error::Setting("the prompt has no messages".into()))
            }
            Prompt::Messages(messages) => {
                let (tokenizer, template) = (tokenizer?, self.template()?);
                if !tools.is_empty() && !template.reads_tools() {
                    return Err(Error::Setting("tools are not supported by this model's chat template".into()));
                }
                Ok(template.encode(tokenizer, messages, &ChatOptions::default().with_tools(tools))?)
            }
        }
    }

    /// What turns an answer into text, if there is a tokenizer.
    pub fn reader(&self, stop: &[String]) -> Result<Option<TextStream>> {
        if stop.iter().any(String::is_empty) {
            return Err(Error::Setting("a stop string is empty".into()));
        }
        if self.tokenizer.is_none() && !stop.is_empty() {
            return Err(self.unusable("the model has no tokenizer, so it can't match a stop string"));
        }
        Ok(self.tokenizer().map(|tokenizer| TextStream::new(tokenizer, stop)))
    }

    fn unusable(&self, reason: &str) -> Error {
        Error::Unusable { path: self.path.clone(), reason: reason.into() }
    }
}
