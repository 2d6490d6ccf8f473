// Plays a script from the standard input to the node. Each line is a verb, a name and a value, with text in hex.
#pragma once

#include <iostream>
#include <sstream>

#include "esphome.h"
#include "esphome/components/microphone/microphone_source.h"

class Player : public esphome::microphone::Microphone {
 public:
  Player() { this->audio_stream_info_ = esphome::audio::AudioStreamInfo(16, 1, 8000); }
  void start() override { this->state_ = esphome::microphone::STATE_RUNNING; }
  void stop() override { this->state_ = esphome::microphone::STATE_STOPPED; }
  void play(const std::string &bytes) { this->data_callbacks_.call(std::vector<uint8_t>(bytes.begin(), bytes.end())); }
};

static Player player;
static esphome::microphone::MicrophoneSource sound_source(&player, 16, 1, false);

static uint64_t script_milliseconds = 1000000;

// Only the script moves the clock, so no test depends on the machine's load.
extern "C" int clock_gettime(clockid_t, struct timespec *time) noexcept {
  *time = {time_t(script_milliseconds / 1000), long(script_milliseconds % 1000 * 1000000)};
  return 0;
}

static std::string from_hex(const std::string &hex) {
  std::string bytes;
  for (size_t at = 0; at + 1 < hex.size(); at += 2)
    bytes += char(std::stoi(hex.substr(at, 2), nullptr, 16));
  return bytes;
}

static void print_text(const std::string &text) {
  printf("= text ");
  for (unsigned char byte : text)
    printf("%02x", byte);
  printf("\n");
}

template<typename Entities, typename Action> void with_named(Entities &entities, const std::string &name, Action action) {
  for (auto *entity : entities) {
    if (entity->get_name() == name)
      action(entity);
  }
}

// Returns at each "wait", so that the components' loops run.
static void play_script() {
  using esphome::App;
  static esphome::HighFrequencyLoopRequester hurry;
  static bool has_waited = false;
  static std::string last_event;
  if (!hurry.is_high_frequency()) {
    hurry.start();
    for (auto *event : App.get_events())
      event->add_on_event_callback([](esphome::StringRef type) { last_event = type.str(); });
  }
  if (std::exchange(has_waited, false))
    return;
  for (std::string verb, name, value;
       std::getline(std::cin, verb, '\t') && std::getline(std::cin, name, '\t') && std::getline(std::cin, value);) {
    if (verb == "wait") {
      script_milliseconds += std::stoull(value);
      has_waited = true;
      return;
    } else if (verb == "sound") {
      player.play(from_hex(value));
    } else if (verb == "press") {
      with_named(App.get_buttons(), name, [](auto *button) { button->press(); });
    } else if (verb == "report") {
      with_named(App.get_sensors(), name, [&](auto *sensor) { sensor->publish_state(strtof(value.c_str(), nullptr)); });
      with_named(App.get_text_sensors(), name, [&](auto *sensor) { sensor->publish_state(from_hex(value)); });
    } else {
      with_named(App.get_sensors(), name, [](auto *sensor) { printf("= number %.9g\n", sensor->state); });
      with_named(App.get_text_sensors(), name, [](auto *sensor) { print_text(sensor->state); });
      with_named(App.get_events(), name, [](auto *) { print_text(std::exchange(last_event, "")); });
      with_named(App.get_binary_sensors(), name,
                 [](auto *sensor) { printf("= number %g\n", sensor->has_state() ? sensor->state : NAN); });
    }
  }
  exit(0);
}
