#include <httplib.h>

#include <csignal>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "common/base/installation.h"
#include "common/base/limits.h"
#include "tests/support/test_server.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class SecurityTest : public ::testing::Test {
 protected:
  // For httplib's client, which writes on after a refused handshake.
  SecurityTest() { std::signal(SIGPIPE, SIG_IGN); }

  // NAME.pem, which signs itself, and NAME.key.
  void MakeIdentity(const std::string& name) const {
    const auto made = OutputOf({"/usr/bin/openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                                "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=" + name,
                                "-addext", "subjectAltName=IP:127.0.0.1", "-out",
                                File(name + ".pem"), "-keyout", File(name + ".key")});
    ASSERT_TRUE(made.ok()) << made.status();
  }
  std::string File(const std::string& name) const { return scratch / name; }
  std::string TlsFlags() const {
    MakeIdentity("server");
    return absl::StrCat("--tls-cert ", File("server.pem"), " --tls-key ", File("server.key"));
  }
  // As the client `name`, which may be empty.
  ChannelTls TlsAs(const std::string& name) const {
    return {.authorities = ReadFile(File("server.pem")),
            .certificate = name.empty() ? "" : ReadFile(File(name + ".pem")),
            .key = name.empty() ? "" : ReadFile(File(name + ".key"))};
  }
  int HttpsStatus(const TestServer& server, const std::string& path,
                  const std::string& name) const {
    httplib::Client client("https://" + server.http_address(),
                           name.empty() ? "" : File(name + ".pem"),
                           name.empty() ? "" : File(name + ".key"));
    client.set_ca_cert_path(File("server.pem"));
    const httplib::Result result = client.Get(path);
    return result ? result->status : 0;
  }
  static absl::StatusCode CodeOf(const TestServer& server, const ChannelTls& tls,
                                 const std::string& key = "") {
    return Client({server.address(), key, tls, absl::Minutes(1), absl::ZeroDuration()})
        .Generate(GoldenRequest("strip"), {})
        .status()
        .code();
  }

  ScratchFolder scratch;
};

TEST_F(SecurityTest, KeysGuardBothFrontendsButNotTheProbes) {
  WriteFile(File("keys"), "the-first-api-key\r\nthe-second-api-key\r\n");
  const TestServer server("--api-keys-file " + File("keys"));
  EXPECT_EQ(CodeOf(server, {}, "the-second-api-key"), absl::StatusCode::kOk);
  EXPECT_EQ(CodeOf(server, {}, "three"), absl::StatusCode::kUnauthenticated);
  EXPECT_EQ(CodeOf(server, {}), absl::StatusCode::kUnauthenticated);
  EXPECT_EQ(CodeOf(server, {}, "t\nwo"), absl::StatusCode::kInvalidArgument);
  EXPECT_TRUE(absl::IsUnauthenticated(server.client().GetModelInfo().status()));
  EXPECT_TRUE(absl::IsUnauthenticated(server.client().GetClusterInfo().status()));

  EXPECT_EQ(server.HttpGet("/metrics").first, 401);
  EXPECT_EQ(server.HttpGet("/readyz").first, 200);
  httplib::Client http("http://" + server.http_address());
  EXPECT_EQ(http.Get("/metrics", {{"Authorization", "Bearer three"}})->status, 401);
  EXPECT_THAT(http.Get("/metrics", {{"Authorization", "Bearer the-first-api-key"}})->body,
              HasSubstr(",outcome=\"unauthenticated\"} 2"));
}

TEST_F(SecurityTest, TlsCoversBothDoors) {
  const TestServer server(TlsFlags());
  EXPECT_EQ(CodeOf(server, TlsAs("")), absl::StatusCode::kOk);
  EXPECT_EQ(CodeOf(server, {}), absl::StatusCode::kUnavailable);
  EXPECT_EQ(CodeOf(server, {.enabled = true}), absl::StatusCode::kUnavailable);
  EXPECT_EQ(HttpsStatus(server, "/metrics", ""), 200);
  EXPECT_EQ(server.HttpGet("/metrics").first, 0);
}

TEST_F(SecurityTest, MutualTlsAdmitsKnownClientsAndProbes) {
  MakeIdentity("known");
  MakeIdentity("stranger");
  const TestServer server(TlsFlags() + " --tls-client-ca " + File("known.pem"));
  EXPECT_EQ(CodeOf(server, TlsAs("known")), absl::StatusCode::kOk);
  EXPECT_EQ(CodeOf(server, TlsAs("stranger")), absl::StatusCode::kUnavailable);
  EXPECT_EQ(CodeOf(server, TlsAs("")), absl::StatusCode::kUnavailable);
  EXPECT_EQ(HttpsStatus(server, "/metrics", "known"), 200);
  EXPECT_EQ(HttpsStatus(server, "/metrics", "stranger"), 403);
  EXPECT_EQ(HttpsStatus(server, "/metrics", ""), 403);
  EXPECT_EQ(HttpsStatus(server, "/readyz", ""), 200);
}

TEST_F(SecurityTest, CertificateWithAnothersKeyIsNamed) {
  MakeIdentity("a");
  MakeIdentity("b");
  const TestProcess server("tessera-server",
                           {"--tls-cert", File("a.pem"), "--tls-key", File("b.key")});
  EXPECT_EQ(server.AwaitExit(), "exited with status 2");
  EXPECT_THAT(server.output(), HasSubstr("b.key: is not the key of the first certificate"));
}

TEST_F(SecurityTest, OnlyWorkersWithTheTokenAndTheModelJoin) {
  WriteFile(File("token"), "a-token-for-workers\n");
  WriteFile(File("keys"), "a-key-for-clients\n");
  const auto other_model = scratch.CopyPostcard();
  ReplaceInFile(other_model / "vae/config.json", "0.8465", "0.8466");
  const TestProcess server(
      "tessera-server",
      absl::StrSplit(absl::StrCat(TlsFlags(),
                                  " --device cpu --listen 127.0.0.1:0 --http 127.0.0.1:0 "
                                  "--worker-listen 127.0.0.1:0 --api-keys-file ",
                                  File("keys"), " --worker-token-file ", File("token")),
                     ' '));
  ASSERT_TRUE(Eventually([&] { return server.output().find('\n') != std::string::npos; }));
  const std::string line = server.output().substr(0, server.output().find('\n'));
  const auto join = [&](const std::string& token, const std::string& model) {
    return std::make_unique<TestProcess>(
        "tessera-worker",
        std::vector<std::string>{"--coordinator", line.substr(line.rfind(' ') + 1), "--rank", "0",
                                 "--tls-ca", File("server.pem"), "--worker-token-file", File(token),
                                 "--model", model});
  };
  for (const auto& [token, model, message] :
       {std::tuple("keys", kPostcard, "token is not this server's"),
        {"token", other_model, "its model files"}}) {
    const auto worker = join(token, model);
    EXPECT_EQ(worker->AwaitExit(), "exited with status 1");
    EXPECT_THAT(worker->output(), HasSubstr(message));
  }
  const auto worker = join("token", kPostcard);
  EXPECT_TRUE(
      Eventually([&] { return server.output().find("serving postcard") != std::string::npos; }));
  kill(server.pid(), SIGTERM);
  EXPECT_EQ(worker->AwaitExit(), kExitedCleanly);
}

TEST_F(SecurityTest, LimitsAreStatedAndHeld) {
  const TestServer server("--max-pixels 20000 --max-steps 10 --max-count 2");
  EXPECT_EQ(server.client().GetModelInfo()->limits().max_pixels(), 20000);
  for (const auto& [request, message] : {std::pair("width: 264", "must be at most 20000"),
                                         {"steps: 11", "must be from 1 to 10"},
                                         {"count: 3", "must be from 1 to 2"}}) {
    EXPECT_THAT(server.Generate(Request(request)).status.ToString(), HasSubstr(message));
  }
  v1::GenerateRequest huge;
  huge.mutable_prompt()->assign(kMaxRequestBytes, 'a');
  EXPECT_THAT(server.Generate(huge).status.ToString(), HasSubstr("larger than max"));
  const v1::Settings defaults = server.Generate({}).summary.settings();
  EXPECT_EQ(defaults.steps(), 10);
  EXPECT_EQ(defaults.width(), 136);
}

TEST_F(SecurityTest, PromptsAreLoggedOnlyIfAskedAndStayText) {
  v1::GenerateRequest request = GoldenRequest("strip");
  request.set_prompt("secret\"\n12:00:00.000 forged");
  const TestServer quiet;
  const std::string id = quiet.Generate(request).summary.request_id();
  EXPECT_THAT(quiet.LogWith(id), HasSubstr("request ended request_id=" + id + " status=OK"));
  EXPECT_THAT(quiet.process().output() + quiet.HttpGet("/metrics").second,
              Not(HasSubstr("secret")));

  const TestServer text("--log-prompts");
  text.Generate(request);
  EXPECT_THAT(text.LogWith("request ended"),
              HasSubstr(R"(prompt="secret\"\n12:00:00.000 forged")"));

  const TestServer json("--log-prompts --log-format json --parallel cfg=2");
  const std::string json_id = json.Generate(request).summary.request_id();
  nlohmann::json last;
  for (const auto line : absl::StrSplit(json.LogWith(json_id), '\n', absl::SkipEmpty()))
    last = nlohmann::json::parse(line);
  EXPECT_EQ(last["request_id"], json_id);
  EXPECT_EQ(last["prompt"], request.prompt());
}

TEST_F(SecurityTest, ProbesAnswerBesideMoreIdleConnectionsThanSelectTakes) {
  const TestServer server;
  AllowManyConnections();
  const std::string& http = server.http_address();
  const sockaddr_in address = {
      AF_INET, htons(std::stoi(http.substr(http.find(':') + 1))), {htonl(INADDR_LOOPBACK)}};
  std::vector<int> sockets(1100);
  const int kept_low = dup(STDERR_FILENO);  // For the probe, whose client does use select.
  for (int& idle : sockets) {
    idle = socket(AF_INET, SOCK_STREAM, 0);
    ASSERT_EQ(connect(idle, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  }
  close(kept_low);
  EXPECT_EQ(server.HttpGet("/healthz").first, 200);
  for (const int idle : sockets) close(idle);
}

}  // namespace
}  // namespace tessera::testing
