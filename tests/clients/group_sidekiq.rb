# Sidekiq's own worker, at its defaults, while a group changes its primary. At most MAY_LOSE jobs may be lost.
require "sidekiq"

Redis.silence_deprecations = true

members = ENV.fetch("MEMBERS").split.map { |port| { host: "127.0.0.1", port: port.to_i } }
redis = { url: "redis://#{ENV.fetch("GROUP")}", sentinels: members }
Sidekiq.configure_server { |config| config.redis = redis }
Sidekiq.configure_client { |config| config.redis = redis }

class Note
  include Sidekiq::Worker

  def perform(number)
    File.write("progress", "#{number}\n", mode: "a")
    sleep 0.005
  end
end

def worked
  File.readlines("progress").map(&:to_i)
end

# Bursts make some pops find a job, and others wait for one.
def add_jobs(errors)
  (0..).lazy.take_while { !File.exist?("stop") }.select do |number|
    sleep(File.exist?("progress") ? 0.03 : 0.3) if (number % 15).zero?
    Note.perform_async(number)
  rescue Redis::BaseError => e
    errors << "#{e.class}: #{e.message}".gsub(/\d+/, "N")
    false
  end.to_a
end

if __FILE__ == $PROGRAM_NAME
  start = "cli = Sidekiq::CLI.instance; cli.parse; cli.run"
  worker = spawn(RbConfig.ruby, "-r", "sidekiq/cli", "-e", start, "--", "-r", __FILE__, out: "worker.log")
  errors = []
  begin
    accepted = add_jobs(errors)
    sleep 0.02 until Sidekiq.redis { |connection| connection.llen("queue:default") }.zero?
    deadline = Time.now + 3
    sleep 0.02 until (accepted - worked).empty? || Time.now > deadline
  ensure
    Process.kill("KILL", worker)
  end
  lost = accepted - worked
  errors += File.read("worker.log").scan(/ERROR: (.*)/).flatten
  errors.tally.each { |text, count| puts "#{count} x #{text}" }
  puts "Sidekiq added #{accepted.size} jobs, lost #{lost.size}, and repeated #{worked.size - worked.uniq.size}"
  raise "lost #{lost}" if lost.size > ENV.fetch("MAY_LOSE").to_i

  puts "done"
end
