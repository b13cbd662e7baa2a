#include "gateway/routes/model_call.hpp"

#include <atomic>

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "dialect/translate.hpp"
#include "gateway/admission/model_access.hpp"
#include "gateway/admission/spend_accounts.hpp"
#include "gateway/downstream/local_responses.hpp"
#include "gateway/job/delivery.hpp"
#include "gateway/job/job.hpp"
#include "gateway/responses/persisting_writer.hpp"
#include "gateway/responses/references.hpp"
#include "gateway/routes/pool_constraints.hpp"

namespace tsugi::gateway {
namespace {

using dialect::ApiError;

static_assert(net::body_padding >= json::padding);

ApiError make_model_error(const dialect::Request& request, int status, const char* code,
                          std::string_view description) {
  return {.status = status,
          .code = code,
          .message = fmt::format("The model `{}` {}", request.get_model(), description)};
}

std::optional<ApiError> check_model(const config::Settings& settings, const Caller& caller,
                                    const ModelSpec* model, const dialect::Request& request) {
  if (model == nullptr) {
    return make_model_error(request, 404, "model_not_found",
                            "is not served here. GET /v1/models lists those that are.");
  }
  if (!caller.may_use(*model)) {
    return make_model_error(request, 403, "model_not_allowed", "is not allowed for this client key.");
  }
  if (model->provider->uses_caller_key() && !caller.has_provider_key) {
    return make_model_error(
        request, 401, "provider_key_missing",
        "takes the caller's own provider key. Send that as usual, and the client key in `x-tsugi-key`.");
  }
  if (get_lowest_limit(settings, caller) &&
      !std::ranges::all_of(model->get_deployments(),
                           [](const ModelSpec& deployment) { return deployment.price.has_value(); })) {
    return make_model_error(request, 403, "model_has_no_price",
                            "has no price, so the spend limit could not count it.");
  }
  for (const ModelSpec& deployment : model->get_deployments()) {
    if (auto error = check_additional_models(settings, caller, request, deployment)) {
      return error;
    }
  }
  return std::nullopt;
}

std::optional<ApiError> check_dialect(const ModelSpec& model, const dialect::Request& request,
                                      ModelRoute route) {
  const Dialect upstream = model.provider->dialect;
  if (route.kind == CallKind::generation) {
    if (const auto feature = upstream == route.dialect
                                 ? std::nullopt
                                 : dialect::find_untranslatable_feature(request, upstream)) {
      return make_model_error(request, 400, "untranslatable",
                              fmt::format("uses {}, which cannot express {}.", name(upstream), *feature));
    }
  } else if (!dialect::make_call_path(model, route.kind, false) ||
             (route.kind != CallKind::embedding && upstream != route.dialect)) {
    return make_model_error(request, 400, "wrong_dialect",
                            fmt::format("uses {}, and cannot serve /v1{}.", name(upstream), route.path));
  }
  return std::nullopt;
}

std::optional<ApiError> check_session(const config::Settings& settings, const Caller& caller,
                                      ModelRoute route) {
  if (!settings.opening || route.kind != CallKind::generation || !caller.session.empty()) {
    return std::nullopt;
  }
  if (settings.opening->require_session) {
    return ApiError{
        .status = 400, .code = "session_required", .message = "This gateway needs an `x-session-id` header."};
  }
  static std::atomic_flag logged;
  if (!logged.test_and_set(std::memory_order_relaxed)) {
    spdlog::warn(
        "a call belongs to no session, so the opening does not apply; `tsugi ledger` counts such calls");
  }
  return std::nullopt;
}

/// Heap-allocated, so that a request for a listed model does not carry an unused `ModelSpec`.
std::unique_ptr<ModelSpec> make_unlisted_model(const config::Settings& settings,
                                               const dialect::Request& request) {
  std::optional<ModelSpec> model =
      settings.make_unlisted_model(request.get_model(), request.get_codec().dialect);
  return model ? std::make_unique<ModelSpec>(std::move(*model)) : nullptr;
}

net::Task<IdempotentJobResult> run_and_deliver(const RequestContext& context,
                                               responses::OriginalRequest original, net::Exchange& exchange) {
  const auto persister = responses::is_stored(context)
                             ? std::make_unique<responses::PersistingWriter>(context, original, exchange)
                             : nullptr;
  std::optional<ResponseWriter> plain_writer;
  Job job(context, persister ? persister.get() : &plain_writer.emplace(context, exchange));
  const auto attempt = co_await job.run();
  if (attempt && persister) {
    co_await persister->persist_and_deliver(*attempt);
  } else if (attempt) {
    deliver_result(context, *attempt, *plain_writer);
  }
  if (exchange.is_above_high_watermark()) {
    // Until a slow client has read the reply, the attempt's quota reservation accounts for the write queue.
    co_await exchange.wait_until_drained();
  }
  if (attempt && attempt->get_result().has_answer()) {
    co_return IdempotentJobResult::answered;
  }
  co_return job.may_have_side_effects() ? IdempotentJobResult::unknown : IdempotentJobResult::failed;
}

net::Task<IdempotentJobResult> run_idempotent_job(RequestContext context, responses::OriginalRequest original,
                                                  net::Exchange& recorder) {
  context.cancellation = &recorder.get_disconnect_token();
  co_return co_await run_and_deliver(context, original, recorder);
}

net::Task<> serve_idempotent_request(IdempotencyCoordinator& idempotency, const RequestContext& context,
                                     responses::OriginalRequest original, net::Exchange& exchange) {
  const IdempotencyCoordinator::Request request{
      .caller = context.caller,
      .codec = context.request.get_codec(),
      .is_streaming = context.is_streaming(),
      .side_effects = context.is_generation() && context.request.get_features().side_effects,
      .keep_alive = context.gateway.settings->server.keep_alive,
      .timeout = context.get_deadline()};
  co_await idempotency.serve(request, exchange, [&context, original](net::Exchange& recorder) {
    return run_idempotent_job(context, original, recorder);
  });
}

/// Authenticates, parses and validates a model request.
class ModelRequestParser {
 public:
  ModelRequestParser(const GatewayContext& gateway, ModelRoute route, net::Exchange& exchange)
      : gateway_(gateway), route_(route), exchange_(exchange), parsed_quota_(*gateway.process.buffer_quota) {}

  /// Returns false if the request was rejected.
  net::Task<bool> parse() {
    std::optional<ApiError> error = parse_top_level();
    if (!error && request_->get_codec().stores_replies) {
      responses::ResolvedRequest resolved =
          co_await responses::resolve_references(gateway_, caller_, *model_, *request_);
      error = std::move(resolved.error);
      follows_copy_ = resolved.follows_copy;
      state_owner_ = resolved.owner;
      if (!resolved.body.empty()) {
        expanded_ = std::make_unique<dialect::Request>(request_->get_codec(), std::move(resolved.body));
        error = check_body(*expanded_);
      }
    }
    const bool may_parse =
        !error && (!model_->deployments.empty() || model_->provider->dialect != route_.dialect);
    if (may_parse && is_large(get_effective_request())) {
      co_await net::run_on_thread_pool([&] { error = select_deployments(); });
    } else if (!error) {
      error = select_deployments();
    }
    if (error) {
      send_error(exchange_, dialect::get_codec(route_.dialect), *error);
    }
    co_return !error;
  }

  RequestContext make_context() const {
    return {.gateway = gateway_,
            .caller = caller_,
            .request = get_effective_request(),
            .model = *model_,
            .requested_provider = *model_->provider,
            .cancellation = &exchange_.get_disconnect_token(),
            .kind = route_.kind,
            .deployments = constraints_,
            .may_have_reasoning = may_have_reasoning_};
  }

  responses::OriginalRequest get_original_request() const {
    return {.request = request_->get_shallow_root(), .follows_copy = follows_copy_};
  }

 private:
  std::optional<ApiError> parse_top_level() {
    using ValidationMode = dialect::Request::ValidationMode;
    const config::Settings& settings = *gateway_.settings;
    if (auto error = parse_caller(settings, exchange_.get_request(), caller_)) {
      return error;
    }
    const dialect::Request& request = request_.emplace(
        dialect::get_codec(route_.dialect), exchange_.get_request().body, true,
        route_.kind == CallKind::embedding ? ValidationMode::model_only : ValidationMode::with_history);
    if (auto error = check_body(request)) {
      return error;
    }
    model_ = settings.find_client_model(request.get_model(), route_.dialect);
    if (model_ == nullptr) {
      unlisted_ = make_unlisted_model(settings, request);
      model_ = unlisted_.get();
    }
    auto error = check_model(settings, caller_, model_, request);
    return error ? error : check_session(settings, caller_, route_);
  }

  /// Excludes the deployments that cannot serve the request. Returns the first one's error if none remains.
  std::optional<ApiError> select_deployments() {
    const dialect::Request& request = get_effective_request();
    const std::span<const ModelSpec> deployments = model_->get_deployments();
    std::optional<ApiError> first_error;
    for (std::size_t index = 0; index < deployments.size(); ++index) {
      if (auto error = check_dialect(deployments[index], request, route_)) {
        constraints_.excluded.set(index);
        first_error = first_error ? std::move(first_error) : std::move(error);
      }
    }
    if (!model_->deployments.empty()) {
      may_have_reasoning_ = may_have_provider_data(request);
      add_ownership_constraints(*model_, request, route_.kind, state_owner_, constraints_);
    }
    if (constraints_.excluded.count() < deployments.size()) {
      return std::nullopt;
    }
    return first_error
               ? first_error
               : make_model_error(request, 400, "held_by_another_provider",
                                  "has no deployment at the provider that stores the state of this request.");
  }

  /// Also counts the parsed size against `max_buffered_mb`, whether or not a repair parses the body.
  std::optional<ApiError> check_body(const dialect::Request& request) {
    if (const auto& error = request.get_validation_error()) {
      return ApiError{.status = 400, .code = "invalid_body", .message = *error};
    }
    const std::size_t size = request.estimate_parsed_size() + (expanded_ ? request.get_body().size() : 0);
    if (parsed_quota_.try_grow_to(net::get_counted_bytes(size))) {
      return std::nullopt;
    }
    const std::size_t limit = gateway_.process.buffer_quota->limit;
    if (size + exchange_.get_request().body.size() > limit) {
      return ApiError{.status = 413,
                      .code = "request_too_large",
                      .message = fmt::format(
                          "Parsed, the request would take {} bytes, and the limit of buffered bytes is {}.",
                          size, limit)};
    }
    return ApiError{.status = 503,
                    .code = "gateway_unavailable",
                    .message = fmt::format("The gateway is at its limit of {} buffered bytes.", limit),
                    .retry_after = std::chrono::seconds{1}};
  }

  const dialect::Request& get_effective_request() const { return expanded_ ? *expanded_ : *request_; }

  const GatewayContext& gateway_;
  ModelRoute route_;
  net::Exchange& exchange_;
  net::QuotaReservation parsed_quota_;
  Caller caller_;
  std::optional<dialect::Request> request_;
  /// The request after reference expansion.
  std::unique_ptr<dialect::Request> expanded_;
  const ModelSpec* model_ = nullptr;
  std::unique_ptr<ModelSpec> unlisted_;
  bool follows_copy_ = false;
  const ProviderSpec* state_owner_ = nullptr;
  recovery::DeploymentConstraints constraints_;
  bool may_have_reasoning_ = true;
};

}  // namespace

net::Task<> serve_model_call(std::shared_ptr<const GatewayContext> gateway,
                             IdempotencyCoordinator& idempotency, ModelRoute route, net::Exchange& exchange) {
  ModelRequestParser parser(*gateway, route, exchange);
  if (!co_await parser.parse()) {
    co_return;
  }
  const RequestContext context = parser.make_context();
  if (context.caller.idempotency_key.empty()) {
    co_await run_and_deliver(context, parser.get_original_request(), exchange);
  } else {
    co_await serve_idempotent_request(idempotency, context, parser.get_original_request(), exchange);
  }
}

}  // namespace tsugi::gateway
