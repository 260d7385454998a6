//! With `--admin-token-file`, the pages that name applications are only for those who have the token.

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::{Watch, loaded};
use crate::auth::Secret;

pub(super) async fn require(State(status): State<Watch>, request: Request, next: Next) -> Response {
    let node = match loaded(&status) {
        Ok(node) => node,
        Err(code) => return code.into_response(),
    };
    if node.admin_token.as_ref().is_some_and(|token| offered(&request).as_ref() != Some(token)) {
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")]).into_response();
    }
    next.run(request).await
}

fn offered(request: &Request) -> Option<Secret> {
    let (scheme, token) =
        request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Secret::new(token.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("bearer"))
}
