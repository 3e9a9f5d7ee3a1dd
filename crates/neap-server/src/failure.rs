//! Errors, in the shape of OpenAI's.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use neap::errors::{DecoderError, EngineError};
use serde_json::{Value, json};

#[derive(Debug)]
pub(crate) struct Failure {
    status: StatusCode,
    message: String,
    param: Option<String>,
    code: Option<&'static str>,
}

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), param: None, code: None }
    }

    /// A 400 about one field.
    pub fn invalid(param: &str, problem: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("{param} {problem}")).param(param)
    }

    pub fn unsupported(param: &str, problem: impl std::fmt::Display) -> Self {
        Self::invalid(param, problem).code("unsupported_parameter")
    }

    pub fn code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn param(self, param: &str) -> Self {
        Self { param: Some(param.into()), ..self }
    }

    /// Calls a setting by the name that the request gave it.
    pub fn renamed(self, ours: &str, theirs: &str) -> Self {
        let param = self.param.map(|param| if param == ours { theirs.into() } else { param });
        Self { message: self.message.replace(ours, theirs), param, ..self }
    }

    pub fn is_server_error(&self) -> bool {
        self.status.is_server_error()
    }

    pub fn body(&self) -> Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}})
    }
}

impl From<neap::Error> for Failure {
    fn from(error: neap::Error) -> Self {
        use neap::Error::{Abandoned, Busy, Device, Engine, Unusable};
        let refused = Self::new(StatusCode::BAD_REQUEST, error.to_string());
        match error {
            Busy { .. } => Self { status: StatusCode::TOO_MANY_REQUESTS, ..refused }.code("rate_limit_exceeded"),
            // The path of the model's file is not the client's business.
            Unusable { reason, .. } => Self { message: reason, ..refused },
            Engine(EngineError::Decoder(
                DecoderError::OutOfRange { option, .. } | DecoderError::UnusedOption { option, .. },
            )) => refused.param(option),
            Engine(EngineError::BlockLength { .. }) => refused.param("block_length"),
            Engine(
                EngineError::OverBudget { .. }
                | EngineError::Decoder(DecoderError::PromptTooLong { .. } | DecoderError::AnswerTooLong { .. }),
            ) => refused.code("context_length_exceeded"),
            Engine(EngineError::Backend(_) | EngineError::Decoder(_)) | Abandoned | Device(_) => {
                Self { status: StatusCode::INTERNAL_SERVER_ERROR, ..refused }
            }
            _ => refused,
        }
    }
}

impl From<tokio::task::JoinError> for Failure {
    fn from(_: tokio::task::JoinError) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the server failed while handling the request")
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.body())).into_response();
        let (name, value) = match self.status {
            StatusCode::TOO_MANY_REQUESTS => (header::RETRY_AFTER, "1"),
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
